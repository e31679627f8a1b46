#include "ttfuse/ops/host.hpp"

#include <algorithm>
#include <ranges>

#include "ops/cuda/device.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

std::string text_of(const auto& formats) {
  std::vector<std::string> texts;
  texts.reserve(formats.size());
  for (const auto& each : formats)
    texts.push_back(fmt::format("{}{}", to_string(each.type), each.layout == Layout::linear ? "" : " channels-last"));
  return fmt::format("({})", fmt::join(texts, ", "));
}

void check_counts(const Dim& dim, const Descriptions& outputs) {
  if (dim.kind() == Dim::Kind::number || dim.kind() == Dim::Kind::symbol) return;
  if (dim.kind() == Dim::Kind::counted) {
    const auto index = static_cast<size_t>(dim.number());
    require(index < outputs.size() && outputs[index].dims.empty() &&
                (outputs[index].type == Type::i32 || outputs[index].type == Type::i64),
            "a size is counted in output {}, expected an int32 or int64 output with no dimensions", dim.number());
  }
  check_counts(dim.left(), outputs);
  check_counts(dim.right(), outputs);
}

View view_of(const Description& tensor) {
  View view{tensor.type, tensor.layout, std::vector<int64_t>(tensor.dims.size())};
  auto bytes = static_cast<int64_t>(size_of(tensor.type));
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const Dim& dim = tensor.dims[axis];
    const int64_t size = view.shape[axis] = dim.known() ? dim.number() : dim.evaluate();
    if (size < 0) fail(ErrorKind::invalid_argument, "a tensor would have the shape {}", to_string(tensor.dims));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      fail(ErrorKind::invalid_argument, "the size of a tensor of shape {} does not fit in 64 bits",
           to_string(tensor.dims));
  }
  return view;
}

void check_aliases(const Definition& definition, const Descriptions& inputs, const Descriptions& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<size_t> aliased = definition.outputs[i].aliased_input;
    if (!aliased) continue;
    const Description& input = inputs[*aliased];
    require(input.type == outputs[i].type && input.layout == outputs[i].layout &&
                std::ranges::equal(input.dims, outputs[i].dims, {}, &Dim::known, &Dim::known),
            "the output '{}' differs in format or shape from the input that it aliases", definition.outputs[i].name);
  }
}

void with_device(Device device, const auto& work) {
  device.is_cuda() ? on_gpu::with_current(device.index, std::cref(work)) : work();
}

const Combination* first_that_fits(const Definition& definition, const auto& inputs) {
  if (inputs.size() > definition.inputs.size()) return nullptr;
  const auto fits = [](const auto& input, Format format) {
    return input.type == Type::absent || Format{input.type, input.layout} == format;
  };
  const auto found = std::ranges::find_if(definition.combinations, [&](const Combination& combination) {
    return std::equal(inputs.begin(), inputs.end(), combination.begin(), fits);
  });
  return found == definition.combinations.end() ? nullptr : &*found;
}

std::span<const Format> formats_after(const Definition& definition, const auto& inputs) {
  const size_t least = std::ranges::count(definition.inputs, false, &Input::optional);
  require(inputs.size() >= least && inputs.size() <= definition.inputs.size(), "there are {} inputs, expected {} to {}",
          inputs.size(), least, definition.inputs.size());
  for (size_t i = 0; i < least; ++i)
    require(inputs[i].type != Type::absent, "the input '{}' is missing", definition.inputs[i].name);
  if (const Combination* found = first_that_fits(definition, inputs))
    return std::span(*found).subspan(definition.inputs.size());
  const auto text_of_inputs = [&](const Combination& formats) {
    return text_of(std::span(formats).first(inputs.size()));
  };
  const auto allowed = definition.combinations | std::views::transform(text_of_inputs);
  fail(ErrorKind::invalid_argument, "the inputs are {}, expected {}", text_of(inputs), fmt::join(allowed, " or "));
}

}  // namespace

const Combination* find_combination(const Definition& definition, std::span<const Format> inputs) {
  return first_that_fits(definition, inputs);
}

const Combination* find_combination(const Definition& definition, const Descriptions& inputs) {
  return first_that_fits(definition, inputs);
}

std::span<const Format> output_formats(const Definition& definition, std::span<const Format> inputs) {
  return formats_after(definition, inputs);
}

std::vector<Format> formats_of(const Descriptions& tensors) {
  std::vector<Format> formats;
  formats.reserve(tensors.size());
  for (const Description& tensor : tensors) formats.push_back({tensor.type, tensor.layout});
  return formats;
}

Descriptions describe_outputs(const Definition& definition, const Operator& op, const Descriptions& inputs) {
  const std::span<const Format> formats = formats_after(definition, inputs);
  Descriptions outputs = op.outputs(inputs);
  require(std::ranges::equal(outputs, formats, {}, &Description::type, &Format::type),
          "the shape function gives other outputs than the operator's combinations do");
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].layout = formats[i].layout;
    require(outputs[i].layout == Layout::linear || outputs[i].dims.size() >= 3,
            "the output '{}' has {} dimensions, expected at least 3 for channels-last", definition.outputs[i].name,
            outputs[i].dims.size());
    for (const Dim& dim : outputs[i].dims) check_counts(dim, outputs);
  }
  check_aliases(definition, inputs, outputs);
  return outputs;
}

Task make_task(Device device, const Descriptions& inputs, const Descriptions& outputs) {
  Task task{device, std::vector<View>(inputs.size()), std::vector<View>(outputs.size())};
  std::ranges::transform(inputs, task.inputs.begin(), view_of);
  std::ranges::transform(outputs, task.outputs.begin(), view_of);
  return task;
}

void run(const Operator& op, const Task& task) {
  with_device(task.device, [&] { op.run(task); });
}

int64_t run_until_announced(const Operator& op, Task& task) {
  int64_t count = 0;
  with_device(task.device, [&] {
    task.announcement = on_gpu::blank_announcement();
    op.run(task);
    count = on_gpu::await_announcement(task);
  });
  return count;
}

void finish_state(const Operator& op, Device device, void* state, Stream stream) {
  with_device(device, [&] { op.finish_state(state, stream); });
}

}  // namespace ttfuse::ops
