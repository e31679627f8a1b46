#include <algorithm>
#include <array>
#include <cstdlib>
#include <list>

#include "ttfuse/ops/instance.hpp"
#include "ttfuse/ops/registry.hpp"

namespace {

using namespace ttfuse::ops;

struct Reader {
  std::string_view rest;

  std::string take(size_t count) {
    std::string taken(rest.substr(0, count));
    rest.remove_prefix(taken.size());
    return taken;
  }
  size_t below(size_t end) { return static_cast<unsigned char>(take(1)[0]) % end; }
};

/// Those of a small TT layer and of the examples, so that one change at a time reaches every check.
std::vector<Field> valid_fields(const Definition& definition) {
  static constexpr std::array<int32_t, 2> kTwos{2, 2};
  static constexpr std::array<float, 16> kValues{};
  std::vector<Field> fields{{"cores", Type::f32, kValues.data(), 16},  {"in_modes", Type::i32, kTwos.data(), 2},
                            {"out_modes", Type::i32, kTwos.data(), 2}, {"max_tt_rank", Type::i32, kTwos.data(), 1},
                            {"value", Type::f32, kValues.data(), 1},   {"pads", Type::i32, kTwos.data(), 2}};
  std::erase_if(fields, [&](const Field& field) {
    return !std::ranges::contains(definition.attributes, field.name, &Attribute::name);
  });
  return fields;
}

/// Mostly with a declared name, since any other is refused at once.
Field next_field(Reader& input, const Definition& definition, std::list<std::string>& memory) {
  std::vector<std::string_view> names{"saved.version", "saved.checksum", memory.emplace_back(input.take(1))};
  for (const Attribute& attribute : definition.attributes) names.emplace_back(attribute.name);
  const std::string_view name = names[input.below(names.size())];
  const auto type = static_cast<Type>(input.below(static_cast<size_t>(Type::character) + 1));
  const std::string& bytes = memory.emplace_back(input.take(input.below(65)));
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
  Reader input{{reinterpret_cast<const char*>(data), size}};
  const auto& definitions = built_in_operators().definitions();
  const Definition& definition = definitions[input.below(definitions.size())];
  const auto read = input.below(2) == 1 ? SavedFields::read : read_fields;
  Description x{Type::f32, {}};
  for (size_t axes = input.below(4); axes > 0; --axes) x.dims.emplace_back(input.below(10));
  std::list<std::string> memory;
  std::vector<Field> fields;
  while (!input.rest.empty()) fields.push_back(next_field(input, definition, memory));
  for (const Field& field : valid_fields(definition)) {
    if (!std::ranges::contains(fields, field.name, &Field::name)) fields.push_back(field);
  }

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
