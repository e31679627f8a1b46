#include "kit_calls.hpp"

#include <torch/csrc/stable/ops.h>

#include <map>
#include <mutex>
#include <utility>

#include "kit_tensors.hpp"
#include "tt/check.hpp"
#include "ttfuse/call.hpp"
#include "ttfuse/ops/fields.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::pytorch {
namespace {

using torch::stable::detail::from;

struct Bound {
  std::shared_ptr<const ops::Operator> op;
  ops::StateLayout layout;
};

Bound bind(const ops::Definition& definition, const ops::Attributes& attributes, const ops::Target& target) {
  std::unique_ptr<ops::Operator> op = definition.create(attributes);
  const ops::StateLayout layout = op->bind(target);
  return {std::move(op), layout};
}

/// Binding an operator with weights plans its state, which takes far longer than a call.
Bound bind_once(const ops::Definition& definition, const ops::Attributes& attributes, const ops::Target& target) {
  static std::mutex mutex;
  static std::map<std::pair<const ops::Definition*, std::string>, std::vector<std::pair<ops::Target, Bound>>> cache;
  const std::lock_guard lock(mutex);
  auto& bindings = cache[{&definition, ops::signature(attributes)}];
  for (const auto& [bound_to, bound] : bindings) {
    if (bound_to == target) return bound;
  }
  return bindings.emplace_back(target, bind(definition, attributes, target)).second;
}

ops::Descriptions describe(const ops::Definition& definition, const Arguments& arguments) {
  ops::Descriptions inputs;
  for (size_t i = 0; i < arguments.inputs.size(); ++i) {
    const std::optional<Tensor>& tensor = arguments.inputs[i];
    if (!tensor) continue;
    const std::string& name = definition.inputs[i].name;
    require(i == inputs.size(), "{} is given, but {} is None", name, definition.inputs[inputs.size()].name);
    if (i > 0) check_device(name, *tensor, definition.inputs[0].name, *arguments.inputs[0]);
    const bool channels_last = !tensor->is_contiguous() && lies_in(ops::Layout::channels_last, *tensor);
    const auto shape = shape_of(*tensor);
    inputs.push_back({type_of(name, *tensor), ops::Dims(shape.begin(), shape.end()),
                      channels_last ? ops::Layout::channels_last : ops::Layout::linear});
  }
  choose_layouts(definition, inputs);
  return inputs;
}

/// A checked call, before any memory is attached to it.
struct Planned {
  const Tensor& first_input;
  Bound bound;
  ops::Descriptions outputs;
  ops::Task task;

  Planned(const ops::Definition& definition, const Arguments& arguments) : first_input(*arguments.inputs[0]) {
    const ops::Descriptions inputs = describe(definition, arguments);
    const ops::Target target{device_of(first_input), ops::formats_of(inputs)};
    bound = (arguments.state ? bind_once : bind)(definition, arguments.attributes, target);
    outputs = ops::describe_outputs(definition, *bound.op, inputs);
    task = ops::make_task(target.device, inputs, outputs);
    task.stream = current_stream(target.device);
    task.threads = current_threads();
  }
};

const void* checked_state(const Arguments& arguments, const Planned& call) {
  const Tensor& state = *arguments.state;
  check_device("state", state, "the inputs", call.first_input);
  require(arguments.state_id == call.bound.layout.id && state.scalar_type() == ScalarType::Byte &&
              state.is_contiguous() && static_cast<size_t>(state.numel()) >= call.bound.layout.bytes &&
              reinterpret_cast<uintptr_t>(state.const_data_ptr()) % kWorkspaceAlignment == 0,
          "state is not what prepare returns for these attributes and inputs, on this device and in this release");
  return state.const_data_ptr();
}

/// Waits for the device, to learn the counted sizes.
Tensor trimmed(const ops::Description& description, const Tensor& tensor, std::span<const Tensor> outputs) {
  if (std::ranges::all_of(description.dims, [](const ops::Dim& dim) { return dim.known().has_value(); })) return tensor;
  const auto count_of = [&](int64_t output) {
    int64_t count = 0;
    TORCH_ERROR_CODE_CHECK(aoti_torch_item_int64(outputs[output].get(), &count));
    return count;
  };
  Integers shape;
  for (const ops::Dim& dim : description.dims) shape.push_back(dim.evaluate(count_of));
  const bool fits = std::ranges::equal(shape, shape_of(tensor), [](int64_t a, int64_t b) { return a >= 0 && a <= b; });
  require(fits, "an output has shape {}, beyond its bound of {}", shape, shape_of(tensor));
  return reinterpret(tensor, shape, description.layout);
}

}  // namespace

void choose_layouts(const ops::Definition& definition, ops::Descriptions& inputs) {
  if (ops::find_combination(definition, ops::formats_of(inputs)) != nullptr) return;
  const auto can_take = [](const ops::Description& input, ops::Format format) {
    return input.type == format.type && (format.layout == ops::Layout::linear || input.dims.size() >= 3);
  };
  for (const ops::Combination& combination : definition.combinations) {
    if (!std::equal(inputs.begin(), inputs.end(), combination.begin(), can_take)) continue;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].layout = combination[i].layout;
    return;
  }
  ops::output_formats(definition, ops::formats_of(inputs));  // Throws, with what is allowed.
}

void run_operator(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  Planned call(definition, arguments);
  ops::Task& task = call.task;
  require(std::in_range<int32_t>(arguments.tactic), "the tactic is {}, expected 32 bits", arguments.tactic);
  task.tactic = static_cast<int32_t>(arguments.tactic);
  if (arguments.state) task.state = checked_state(arguments, call);

  // Temporaries may be freed before the GPU reads them: PyTorch reuses their memory only later on the same stream.
  std::vector<Tensor> inputs;
  for (ops::View& view : task.inputs) {
    const Tensor& given = *arguments.inputs[inputs.size()];
    const bool usable = lies_in(view.layout, given);
    Tensor& tensor = inputs.emplace_back(usable ? given : allocate(view, given));
    if (!usable) torch::stable::copy_(tensor, given);
    view.data = const_cast<void*>(tensor.const_data_ptr());
  }
  std::vector<Tensor> outputs;
  for (ops::View& view : task.outputs) {
    const std::optional<size_t> aliased = definition.outputs[outputs.size()].aliased_input;
    view.data = outputs.emplace_back(aliased ? inputs[*aliased] : allocate(view, call.first_input)).mutable_data_ptr();
    if (aliased) task.inputs[*aliased].data = view.data;  // Asking to write may have moved a lazy copy.
  }
  std::optional<Tensor> workspace;
  task.workspace_bytes = call.bound.op->workspace_bytes(task);
  if (task.workspace_bytes > 0)
    task.workspace = workspace.emplace(allocate_bytes(task.workspace_bytes, call.first_input)).mutable_data_ptr();

  ops::run(*call.bound.op, task);

  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<size_t> aliased = definition.outputs[i].aliased_input;
    if (!aliased) {
      *stack++ = from(trimmed(call.outputs[i], outputs[i], outputs));
    } else if (Tensor given = *arguments.inputs[*aliased]; given.get() != outputs[i].get()) {
      torch::stable::copy_(given, outputs[i]);
    }
  }
}

void prepare_state(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  const Planned call(definition, arguments);
  const auto& [op, layout] = call.bound;
  Tensor state = allocate_bytes(layout.bytes, call.first_input);
  Tensor image = torch::stable::empty(state.sizes(), ScalarType::Byte, {},
                                      torch::stable::Device(torch::headeronly::DeviceType::CPU));
  torch::stable::zero_(image);
  op->write_state(static_cast<std::byte*>(image.mutable_data_ptr()));
  torch::stable::copy_(state, image);
  ops::finish_state(*op, call.task.device, state.mutable_data_ptr(), call.task.stream);
  stack[0] = from(state);
  stack[1] = from(state_key(layout.id, arguments.attributes));
}

void list_tactics(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  const Planned call(definition, arguments);
  const std::vector<int32_t> tactics = call.bound.op->tactics(call.task);
  stack[0] = from(Integers(tactics.begin(), tactics.end()));
}

}  // namespace ttfuse::pytorch
