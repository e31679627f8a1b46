// The arithmetic of an import. It is in float64, so that a value is rounded once, when it is stored. A tensor that
// needs none keeps its dtype and its bytes.
#pragma once

#include <array>

#include "ttfuse/tensor.hpp"

namespace ttfuse::importing {

/// Row-major. The tensor holds floats, as all here do.
std::vector<double> values_of(const Tensor& tensor);
Tensor tensor_of(std::vector<int64_t> shape, std::vector<double> values);

Tensor reshaped(Tensor tensor, std::vector<int64_t> shape);

/// Of a 4-D tensor: (a, b, c, d) becomes the same axes in the given order.
Tensor permuted(const Tensor& tensor, const std::array<size_t, 4>& order);

/// Sums over the last axis of `left` and the first of `right`, which have one size. The other axes stay, in order.
Tensor contracted(const Tensor& left, const Tensor& right);

/// Multiplies the last axis by `factors`, or everything by one factor.
Tensor scaled(const Tensor& tensor, std::span<const double> factors);

/// The result does not borrow.
Tensor stored_as(const Tensor& tensor, DType dtype);

/// Whether storing in `dtype` overflows nowhere, and rounds no more than float32 does.
bool fits(const Tensor& tensor, DType dtype);

}  // namespace ttfuse::importing
