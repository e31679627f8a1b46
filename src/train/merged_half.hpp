#pragma once

#include "train/work.hpp"
#include "tt/cut.hpp"

namespace ttfuse::train {

/// One side of a cut multiplied out in FP32, with every partial product kept for the way back.
class MergedHalf {
 public:
  MergedHalf(Work& work, const Half& half, Side side, DType dtype);

  /// A row for each term, which holds its matrix row by row.
  [[nodiscard]] const MatrixView& terms() const { return partials_.back(); }
  /// From the gradient of `terms()`, adds that of each core to `core_grads`: the same half of FP32 cores.
  void add_core_grads(Work work, MatrixView terms_grad, const Half& core_grads) const;

  /// The time of both directions.
  static double predicted_us(const CostModel& model, const Half& half);

 private:
  [[nodiscard]] MatrixView split_at(int step, const MatrixView& partial) const;

  const Half& half_;
  Side side_;
  DType dtype_;
  /// Before each step, and after the last: a row for each index of the bond reached.
  std::vector<MatrixView> partials_;
};

}  // namespace ttfuse::train
