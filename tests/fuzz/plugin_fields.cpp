#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <list>

#include "ttfuse/ops/instance.hpp"
#include "ttfuse/ops/registry.hpp"

namespace {

using namespace ttfuse::ops;

/// Mostly with a declared name and small integers, since other fields are refused at once.
Field next_field(FuzzedDataProvider& input, const Definition& definition, std::list<std::string>& memory) {
  std::vector<std::string_view> names{"saved.version", "saved.checksum",
                                      memory.emplace_back(input.ConsumeBytesAsString(1))};
  for (const Attribute& attribute : definition.attributes) names.emplace_back(attribute.name);
  const std::string_view name = names[input.ConsumeIntegralInRange<size_t>(0, names.size() - 1)];
  const auto type = static_cast<Type>(input.ConsumeIntegralInRange(0, static_cast<int>(Type::character)));
  const std::string& bytes = memory.emplace_back(input.ConsumeBytesAsString(input.ConsumeIntegralInRange(0, 64)));
  return {name, type, bytes.data(), static_cast<int64_t>(bytes.size() / size_of(type))};
}

void run_once(Instance& instance, const Description& x) {
  instance.set_inputs(ttfuse::Device::cpu(), {x});
  const Task& task = instance.task();
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::list<std::vector<Line>> memory;
  const auto allocate = [&](size_t bytes) -> void* { return memory.emplace_back(bytes / sizeof(Line) + 1).data(); };
  std::vector<void*> outputs;
  for (const View& output : task.outputs) {
    if (output.elements() > 1 << 16) return;
    outputs.push_back(allocate(output.elements() * size_of(output.type)));
  }
  const void* input = allocate(task.inputs[0].elements() * size_of(x.type));
  instance.run(&input, outputs.data(), allocate(task.workspace_bytes), nullptr);
}

}  // namespace

/// Any fields are refused with an Error, or make an operator that can be saved, loaded and run.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const auto& definitions = built_in_operators().definitions();
  const Definition& definition = definitions[input.ConsumeIntegralInRange<size_t>(0, definitions.size() - 1)];
  const auto read = input.ConsumeBool() ? SavedFields::read : read_fields;
  Description x{Type::f32, {}};
  for (int axes = input.ConsumeIntegralInRange(0, 3); axes > 0; --axes)
    x.dims.emplace_back(input.ConsumeIntegralInRange(0, 9));
  std::list<std::string> memory;
  std::vector<Field> fields;
  while (input.remaining_bytes() > 0) fields.push_back(next_field(input, definition, memory));

  bool reloading = false;
  try {
    const Instance first(definition, read(definition, fields));
    reloading = true;
    Instance second(definition, SavedFields::read(definition, first.saved_fields()));
    reloading = false;
    if (second.timing_id() != first.timing_id()) std::abort();
    run_once(second, x);
  } catch (const ttfuse::Error&) {
    if (reloading) std::abort();
  }
  return 0;
}
