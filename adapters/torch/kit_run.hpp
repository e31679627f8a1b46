// Runs an operator of the kit on PyTorch's tensors.
#pragma once

#include "tensors.hpp"
#include "ttfuse/ops/operator.hpp"

namespace ttfuse::pytorch {

/// There is a tensor, or none, for each of the definition's inputs. Throws unless they are on one device.
ops::Descriptions describe(const ops::Definition& definition, std::span<const OptionalTensor> tensors);

/// The layouts to present `inputs` in: as they lie, if the operator takes that, and otherwise its first for their
/// types.
void choose_layouts(const ops::Definition& definition, ops::Descriptions& inputs);

/// Both of those.
ops::Descriptions describe_in_layouts(const ops::Definition& definition, std::span<const OptionalTensor> tensors);

/// A checked call, before any memory is attached to it. It borrows its arguments.
class PlannedCall {
 public:
  /// `inputs` describe the tensors, in the chosen layouts.
  PlannedCall(const ops::Definition& definition, const ops::Operator& op, std::span<const OptionalTensor> tensors,
              const ops::Descriptions& inputs);

  /// Returns every output, cut to its counted sizes.
  std::vector<Tensor> run();

  /// Its tactic and state are the caller's to set.
  ops::Task& task() { return task_; }

 private:
  void attach_inputs(std::vector<OptionalTensor>& copies);
  /// Waits for the device, unless the one count has been announced.
  void cut_to_counts(std::vector<Tensor>& outputs, std::optional<int64_t> announced) const;

  const ops::Definition& definition_;
  const ops::Operator& op_;
  std::span<const OptionalTensor> tensors_;
  ops::Descriptions outputs_;
  ops::Task task_;
};

}  // namespace ttfuse::pytorch
