#pragma once

#include "train/work.hpp"
#include "tt/cut.hpp"

namespace ttfuse::train {

/// One side of a cut multiplied out in FP32, with every partial product kept for the way back. A half of one core is
/// that core itself, and is not copied.
class MergedHalf {
 public:
  /// `core_grads` is the same half of the cores' FP32 gradients.
  MergedHalf(Work& work, const Half& half, Side side, DType dtype, const Half& core_grads);

  /// A row for each term, which holds its matrix row by row.
  [[nodiscard]] const MatrixView& terms() const { return partials_.back(); }
  /// Where to add the gradient of `terms()`.
  [[nodiscard]] const MatrixView& terms_grad() const { return terms_grad_; }
  /// Adds what `terms_grad()` holds to the gradient of each core.
  void pass_back(Work work) const;

  /// The time of both directions.
  static double predicted_us(const CostModel& model, const Half& half);

 private:
  [[nodiscard]] MatrixView split_at(int step, const MatrixView& partial) const;

  const Half& half_;
  const Half& core_grads_;
  Side side_;
  DType dtype_;
  /// After each step: a row for each index of the bond reached.
  std::vector<MatrixView> partials_;
  MatrixView terms_grad_;
};

}  // namespace ttfuse::train
