#include "kit_run.hpp"

#include <torch/csrc/stable/ops.h>

#include "kit_tensors.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::pytorch {
namespace {

InputTensors up_to_last_given(InputTensors tensors) {
  while (!tensors.back()) tensors = tensors.first(tensors.size() - 1);
  return tensors;
}

}  // namespace

ops::Descriptions describe(const ops::Definition& definition, InputTensors tensors) {
  ops::Descriptions inputs;
  inputs.reserve(tensors.size());
  for (const OptionalTensor& tensor : up_to_last_given(tensors)) {
    if (!tensor) {
      inputs.push_back({ops::Type::absent, {}});
      continue;
    }
    const std::string& name = definition.inputs[inputs.size()].name;
    if (!inputs.empty()) check_device(name, *tensor, definition.inputs[0].name, *tensors[0]);
    const auto shape = shape_of(*tensor);
    const bool channels_last =
        shape.size() >= 3 && !tensor->is_contiguous() && lies_in(ops::Layout::channels_last, *tensor);
    inputs.push_back({type_of(name, *tensor), ops::Dims(shape.begin(), shape.end()),
                      channels_last ? ops::Layout::channels_last : ops::Layout::linear});
  }
  return inputs;
}

void choose_layouts(const ops::Definition& definition, ops::Descriptions& inputs) {
  if (ops::find_combination(definition, inputs) != nullptr) return;
  const auto can_take = [](const ops::Description& input, ops::Format format) {
    return input.type == ops::Type::absent ||
           (input.type == format.type && (format.layout == ops::Layout::linear || input.dims.size() >= 3));
  };
  for (const ops::Combination& combination : definition.combinations) {
    if (!std::equal(inputs.begin(), inputs.end(), combination.begin(), can_take)) continue;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].layout = combination[i].layout;
    return;
  }
  ops::output_formats(definition, ops::formats_of(inputs));  // Throws, with what is allowed.
}

ops::Descriptions describe_in_layouts(const ops::Definition& definition, InputTensors tensors) {
  ops::Descriptions inputs = describe(definition, tensors);
  choose_layouts(definition, inputs);
  return inputs;
}

PlannedCall::PlannedCall(const ops::Definition& definition, const ops::Operator& op, Device device,
                         const ops::Descriptions& inputs)
    : definition_(definition),
      outputs_(ops::describe_outputs(definition, op, inputs)),
      task_(ops::make_task(device, inputs, outputs_)) {}

bool PlannedCall::serves(InputTensors tensors) const {
  const auto matches = [&](const OptionalTensor& tensor, const ops::View& view) {
    if (!tensor) return view.type == ops::Type::absent;
    return type_of("an input", *tensor) == view.type && std::ranges::equal(shape_of(*tensor), view.shape) &&
           device_of(*tensor) == task_.device;
  };
  return std::ranges::equal(up_to_last_given(tensors), task_.inputs, matches);
}

std::vector<Tensor> PlannedCall::run(const ops::Operator& op, InputTensors tensors) {
  task_.stream = current_stream(task_.device);
  task_.threads = current_threads();
  // Temporaries may be freed before the GPU reads them: PyTorch reuses their memory only later on the same stream.
  const std::vector<OptionalTensor> copies = attach_inputs(tensors);
  const auto copy_of = [&](size_t input) { return input < copies.size() ? copies[input] : std::nullopt; };
  const Tensor& neighbour = *tensors[0];
  std::vector<Tensor> outputs;
  outputs.reserve(task_.outputs.size());
  for (ops::View& view : task_.outputs) {
    const std::optional<size_t> aliased = definition_.outputs[outputs.size()].aliased_input;
    outputs.push_back(aliased ? copy_of(*aliased).value_or(*tensors[*aliased]) : allocate(view, neighbour));
    view.data = outputs.back().mutable_data_ptr();
    if (aliased) task_.inputs[*aliased].data = view.data;  // Asking to write may have moved a lazy copy.
  }
  OptionalTensor workspace;
  task_.workspace_bytes = op.workspace_bytes(task_);
  if (task_.workspace_bytes > 0) workspace = allocate_bytes(task_.workspace_bytes, neighbour);
  task_.workspace = workspace ? workspace->mutable_data_ptr() : nullptr;

  std::optional<int64_t> announced;
  if (task_.device.is_cuda() && std::ranges::any_of(definition_.outputs, &ops::Output::announced)) {
    announced = ops::run_until_announced(op, task_);
  } else {
    ops::run(op, task_);
  }

  for (const ops::Output& output : definition_.outputs) {
    const OptionalTensor changed = output.aliased_input ? copy_of(*output.aliased_input) : std::nullopt;
    if (!changed) continue;
    Tensor given = *tensors[*output.aliased_input];
    torch::stable::copy_(given, *changed);
  }
  cut_to_counts(outputs, announced);
  return outputs;
}

std::vector<OptionalTensor> PlannedCall::attach_inputs(InputTensors tensors) {
  std::vector<OptionalTensor> copies;
  for (size_t i = 0; i < task_.inputs.size(); ++i) {
    if (!tensors[i]) continue;
    ops::View& view = task_.inputs[i];
    const Tensor& given = *tensors[i];
    view.data = const_cast<void*>(given.const_data_ptr());
    view.row_stride = 0;
    if (lies_in(view.layout, given)) continue;
    if (definition_.inputs[i].strided_rows && view.layout == ops::Layout::linear)
      view.row_stride = row_stride(given).value_or(0);
    if (view.row_stride > 0) continue;
    copies.resize(i + 1);
    Tensor& copy = copies[i].emplace(allocate(view, given));
    view.data = torch::stable::copy_(copy, given).mutable_data_ptr();
  }
  return copies;
}

void PlannedCall::cut_to_counts(std::vector<Tensor>& outputs, std::optional<int64_t> announced) const {
  const auto count_of = [&](int64_t output) {
    if (announced && definition_.outputs[output].announced) return *announced;
    int64_t count = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_item_int64(outputs[output].get(), &count));
    return count;
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ops::Dims& dims = outputs_[i].dims;
    if (std::ranges::all_of(dims, [](const ops::Dim& dim) { return dim.known().has_value(); })) continue;
    Integers shape;
    for (const ops::Dim& dim : dims) shape.push_back(dim.evaluate(count_of));
    const Integers& bound = task_.outputs[i].shape;
    const bool fits = std::ranges::equal(shape, bound, [](int64_t a, int64_t b) { return a >= 0 && a <= b; });
    require(fits, "an output has shape {}, beyond its bound of {}", shape, bound);
    outputs[i] = reinterpret(outputs[i], shape, outputs_[i].layout);
  }
}

}  // namespace ttfuse::pytorch
