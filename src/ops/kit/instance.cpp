#include "ttfuse/ops/instance.hpp"

#include <cstring>
#include <list>
#include <mutex>
#include <utility>

#include "ops/cuda/device.hpp"
#include "ops/digest.hpp"
#include "runtime/backends.hpp"
#include "tt/check.hpp"
#include "ttfuse/device.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::ops {

struct Bound {
  Target target;
  std::unique_ptr<Operator> op;
  StateLayout layout;
  Buffer state = {};
};

namespace {

Buffer make_state(const Bound& bound) {
  std::vector<std::byte> image(bound.layout.bytes);
  bound.op->write_state(image.data());
  Buffer state(bound.target.device, image.size());
  state.upload(image.data());
  finish_state(*bound.op, bound.target.device, state.data(), nullptr);
  backend_of(bound.target.device).synchronize();
  return state;
}

void copy(const Task& task, const View& from, const View& to) {
  const size_t bytes = from.elements() * size_of(from.type);
  if (bytes == 0) return;
  if (task.device.is_cuda()) return on_gpu::copy(task, from.data, to.data, bytes);
  std::memcpy(to.data, from.data, bytes);
}

}  // namespace

struct Instance::Shared {
  const Definition& definition;
  Attributes attributes;
  std::unique_ptr<const Operator> unbound = definition.create(attributes);
  SavedFields saved{definition, attributes};
  std::string timing_id = fmt::format("{:016x}", digest(signature(attributes)));
  std::mutex mutex;
  std::list<Bound> bindings;

  Shared(const Definition& defined, Attributes given) : definition(defined), attributes(std::move(given)) {}

  [[nodiscard]] Task task(Device device, const Descriptions& inputs) const {
    return make_task(device, inputs, describe_outputs(definition, *unbound, inputs));
  }

  Bound& bind(Device device, const Descriptions& inputs) {
    Target target{device, formats_of(inputs)};
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find(bindings, target, &Bound::target);
    if (found != bindings.end()) return *found;
    std::unique_ptr<Operator> op = definition.create(attributes);
    const StateLayout layout = op->bind(target);
    return bindings.emplace_back(Bound{std::move(target), std::move(op), layout});
  }

  const void* state_of(Bound& bound) {
    const std::lock_guard lock(mutex);
    if (bound.state.size() < bound.layout.bytes) bound.state = make_state(bound);
    return bound.state.data();
  }
};

Instance::Instance(const Definition& definition, Attributes attributes)
    : shared_(std::make_shared<Shared>(definition, std::move(attributes))) {}

const Definition& Instance::definition() const { return shared_->definition; }
std::span<const Field> Instance::saved_fields() const { return shared_->saved.fields(); }
const std::string& Instance::timing_id() const { return shared_->timing_id; }

Descriptions Instance::outputs(const Descriptions& inputs) const {
  return describe_outputs(definition(), *shared_->unbound, inputs);
}

bool Instance::admits(std::span<const Format> formats, size_t input_count) const {
  const Combination* found = find_combination(definition(), formats.first(std::min(formats.size(), input_count)));
  if (found == nullptr || formats.size() <= input_count) return found != nullptr;
  return formats.back() == found->at(definition().inputs.size() + formats.size() - 1 - input_count);
}

std::vector<int32_t> Instance::tactics(Device device, const Descriptions& inputs) const {
  const Task task = shared_->task(device, inputs);
  return shared_->bind(device, inputs).op->tactics(task);
}

size_t Instance::workspace_bound(Device device, const Descriptions& largest_inputs) const {
  const Task task = shared_->task(device, largest_inputs);
  return shared_->bind(device, largest_inputs).op->workspace_bound(task);
}

void Instance::set_inputs(Device device, const Descriptions& inputs) {
  ready_ = nullptr;  // If this throws, the last shapes must not run on the new buffers.
  task_.inputs.clear();
  Task task = shared_->task(device, inputs);
  Bound& bound = shared_->bind(device, inputs);
  task.tactic = task_.tactic;
  task.state = shared_->state_of(bound);
  task.workspace_bytes = bound.op->workspace_bytes(task);
  task_ = std::move(task);
  ready_ = bound.op.get();
}

void Instance::set_tactic(int32_t tactic) {
  if (std::exchange(task_.tactic, tactic) != tactic && ready_ != nullptr)
    task_.workspace_bytes = ready_->workspace_bytes(task_);
}

void Instance::run(const void* const* inputs, void* const* outputs, void* workspace, Stream stream) {
  require(ready_ != nullptr, "the operator was run before its inputs' shapes were set");
  require(workspace != nullptr || task_.workspace_bytes == 0, "the workspace is a null pointer, expected {} bytes",
          task_.workspace_bytes);
  task_.workspace = workspace;
  task_.stream = stream;
  for (size_t i = 0; i < task_.inputs.size(); ++i) task_.inputs[i].data = const_cast<void*>(inputs[i]);
  for (size_t i = 0; i < task_.outputs.size(); ++i) {
    task_.outputs[i].data = outputs[i];
    const std::optional<size_t> aliased = definition().outputs[i].aliased_input;
    if (!aliased || inputs[*aliased] == outputs[i]) continue;
    copy(task_, task_.inputs[*aliased], task_.outputs[i]);
    task_.inputs[*aliased].data = outputs[i];
  }
  ops::run(*ready_, task_);
}

}  // namespace ttfuse::ops
