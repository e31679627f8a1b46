#include "kit_calls.hpp"

#include <torch/csrc/stable/ops.h>

#include <map>
#include <mutex>
#include <utility>

#include "kit_run.hpp"
#include "kit_tracing.hpp"
#include "tt/check.hpp"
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

/// The operator that the arguments' attributes make, and its call.
struct BoundCall {
  const Tensor& first_input;
  ops::Descriptions inputs;
  Bound bound;
  PlannedCall planned;

  BoundCall(const ops::Definition& definition, const Arguments& arguments)
      : first_input(*arguments.inputs[0]),
        inputs(describe_in_layouts(definition, arguments.inputs)),
        bound((arguments.state ? bind_once : bind)(definition, arguments.attributes,
                                                   {device_of(first_input), ops::formats_of(inputs)})),
        planned(definition, *bound.op, device_of(first_input), inputs) {}
};

/// torch.export.load leaves a tensor at any address, and then this is a copy.
Tensor checked_state(const Tensor& state, uint64_t id, const BoundCall& call) {
  check_device("state", state, "the inputs", call.first_input);
  require(id == call.bound.layout.id && state.scalar_type() == ScalarType::Byte && state.is_contiguous() &&
              static_cast<size_t>(state.numel()) >= call.bound.layout.bytes,
          "state is not what prepare returns for these attributes and inputs, on this device and in this release");
  return is_aligned(state) ? state : torch::stable::clone(state);
}

}  // namespace

void run_operator(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  BoundCall call(definition, arguments);
  ops::Task& task = call.planned.task();
  require(std::in_range<int32_t>(arguments.tactic), "the tactic is {}, expected 32 bits", arguments.tactic);
  task.tactic = static_cast<int32_t>(arguments.tactic);
  OptionalTensor state;
  if (arguments.state)
    task.state = state.emplace(checked_state(*arguments.state, arguments.state_id, call)).const_data_ptr();
  const std::vector<Tensor> outputs = call.planned.run(*call.bound.op, arguments.inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!definition.outputs[i].aliased_input) *stack++ = from(outputs[i]);
  }
}

void prepare_state(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  BoundCall call(definition, arguments);
  const auto& [op, layout] = call.bound;
  Tensor state = allocate_bytes(layout.bytes, call.first_input);
  Tensor image = torch::stable::empty(state.sizes(), ScalarType::Byte, {},
                                      torch::stable::Device(torch::headeronly::DeviceType::CPU));
  torch::stable::zero_(image);
  op->write_state(static_cast<std::byte*>(image.mutable_data_ptr()));
  torch::stable::copy_(state, image);
  const Device device = call.planned.task().device;
  ops::finish_state(*op, device, state.mutable_data_ptr(), current_stream(device));
  stack[0] = from(state);
  stack[1] = from(state_key(layout.id, arguments.attributes));
}

void list_tactics(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  BoundCall call(definition, arguments);
  const std::vector<int32_t> tactics = call.bound.op->tactics(call.planned.task());
  stack[0] = from(Integers(tactics.begin(), tactics.end()));
}

void trace_outputs(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  ops::Descriptions inputs = parse_descriptions(arguments.described_inputs);
  require(inputs.size() <= definition.inputs.size(), "there are {} inputs, expected at most {}", inputs.size(),
          definition.inputs.size());
  choose_layouts(definition, inputs);
  const ops::Descriptions outputs = ops::describe_outputs(definition, *definition.create(arguments.attributes), inputs);
  ops::Descriptions returned;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!definition.outputs[i].aliased_input) returned.push_back(outputs[i]);
  }
  stack[0] = from(json_of(returned));
}

}  // namespace ttfuse::pytorch
