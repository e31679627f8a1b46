#pragma once

#include <array>
#include <vector>

#include "ttfuse/shape.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// A borrowed core with axes (rank_left, out, in, rank_right). Strides count elements and are not negative.
struct CoreView {
  const void* data;
  CoreShape shape;
  std::array<int64_t, 4> strides;

  static CoreView contiguous(const void* data, CoreShape shape) {
    const int64_t row = shape.in_mode * shape.rank_right;
    return {data, shape, {shape.out_mode * row, row, shape.rank_right, 1}};
  }
  /// The elements from the first to the last, gaps included.
  [[nodiscard]] int64_t extent() const {
    return 1 + (shape.rank_left - 1) * strides[0] + (shape.out_mode - 1) * strides[1] +
           (shape.in_mode - 1) * strides[2] + (shape.rank_right - 1) * strides[3];
  }
  [[nodiscard]] CoreView sliced(int64_t rank) const { return {data, shape.sliced(rank), strides}; }
};

/// A layer's borrowed weights, all on one device.
struct Weights {
  std::vector<CoreView> cores;
  DType dtype = DType::f32;
  /// out_features contiguous values of `dtype`, or null.
  const void* bias = nullptr;
  /// The declared ranks. Empty allows every rank.
  std::vector<int64_t> ranks = {};
  Device device = Device::cpu();

  /// Throws if the cores do not form a train.
  [[nodiscard]] Shape shape() const;
  /// The layer at an active rank, over the same memory.
  [[nodiscard]] Weights sliced(int64_t rank) const;
};

/// y = x W^T + bias in float64, core by core, for checking results. `weights` are on the CPU; x and y are packed rows.
std::vector<double> reference(const Weights& weights, std::span<const double> x, int64_t rank = kFullRank);

}  // namespace ttfuse
