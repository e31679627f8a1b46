// Runs an operator of the kit on PyTorch's tensors.
#pragma once

#include "tensors.hpp"
#include "ttfuse/ops/operator.hpp"

namespace ttfuse::pytorch {

/// A tensor, or none, for each of a definition's inputs.
using InputTensors = std::span<const OptionalTensor>;

/// Throws unless they are on one device.
ops::Descriptions describe(const ops::Definition& definition, InputTensors tensors);

/// The layouts to present `inputs` in: as they lie, if the operator takes that, and otherwise its first for their
/// types.
void choose_layouts(const ops::Definition& definition, ops::Descriptions& inputs);

/// Both of those.
ops::Descriptions describe_in_layouts(const ops::Definition& definition, InputTensors tensors);

/// A checked call, without its memory.
class PlannedCall {
 public:
  PlannedCall(const ops::Definition& definition, const ops::Operator& op, Device device,
              const ops::Descriptions& inputs);

  /// Whether these have the types, shapes and device that were checked.
  [[nodiscard]] bool serves(InputTensors tensors) const;
  /// Returns every output, cut to its counted sizes.
  std::vector<Tensor> run(const ops::Operator& op, InputTensors tensors);

  /// Its tactic and state are the caller's to set.
  ops::Task& task() { return task_; }

 private:
  /// Returns the copies that it had to make, at their inputs' places.
  std::vector<OptionalTensor> attach_inputs(InputTensors tensors);
  /// Waits for the device, unless the one count has been announced.
  void cut_to_counts(std::vector<Tensor>& outputs, std::optional<int64_t> announced) const;

  const ops::Definition& definition_;
  ops::Descriptions outputs_;
  ops::Task task_;
};

}  // namespace ttfuse::pytorch
