// The arithmetic of an import. It is in float64, so that a value is rounded once, when it is stored.
#pragma once

#include <array>

#include "ttfuse/tensor.hpp"

namespace ttfuse::importing {

struct Array {
  std::vector<int64_t> shape;
  std::vector<double> values;  ///< Row-major.
};

/// Of a 4-D array: (a, b, c, d) becomes the same axes in the given order.
Array permuted(const Array& array, const std::array<size_t, 4>& order);

/// Sums over the last axis of `left` and the first of `right`, which have one size. The other axes stay, in order.
Array contracted(const Array& left, const Array& right);

Tensor to_tensor(const Array& array, DType dtype);

/// Whether storing in `dtype` overflows nowhere, and rounds no more than float32 does.
bool fits(const Array& array, DType dtype);

}  // namespace ttfuse::importing
