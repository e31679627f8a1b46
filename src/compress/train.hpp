#pragma once

#include "compress/matrix.hpp"
#include "ttfuse/layer_file.hpp"

namespace ttfuse::compress {

struct Modes {
  std::vector<int64_t> in, out;

  [[nodiscard]] int64_t count() const { return std::ssize(in); }
  [[nodiscard]] int64_t entries(int64_t core) const { return in[core] * out[core]; }
  bool operator==(const Modes&) const = default;
};

/// A layer being made, in FP32.
struct Train {
  Modes modes;
  /// Each has a column for each index of its right bond.
  std::vector<Matrix> cores = {};
  /// The squared singular values at each inner bond.
  std::vector<std::vector<double>> energies = {};

  [[nodiscard]] Shape shape() const;
  /// The cores from `first` to before `last` multiplied out: a row for each index of their left bond and their modes.
  [[nodiscard]] Matrix merged(int64_t first, int64_t last) const;
};

/// Makes a core orthonormal along its left bond, and moves the difference into the core before it.
void orthonormalise_rows(Train& train, int64_t core);

/// W's entries in the order (out_1, in_1, out_2, in_2, ...) of a merged train, as one column.
Matrix interleaved(const Matrix& weight, const Modes& modes);
/// The way back.
Matrix as_weight(const Matrix& entries, const Modes& modes);

/// Divides by a power of two near the largest value, so that no square leaves FP32's range. Returns that power.
double normalise(Matrix& matrix);

/// Shares each singular value between the cores on its two sides, gives all cores one norm, and multiplies W by
/// `scale`. The cores before the last must have orthonormal columns.
OwnedWeights balanced_cores(Train train, double scale, DType dtype);

/// Its W is that of `weights` divided by `scale`.
Train train_of(const Weights& weights, double& scale);

}  // namespace ttfuse::compress
