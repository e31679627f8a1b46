#include "io/import/array.hpp"

#include <cmath>

#include "tt/element.hpp"

namespace ttfuse::importing {
namespace {

DType dtype_of(const Tensor& tensor) { return tensor.float_dtype().value(); }

int64_t count_of(const Tensor& tensor) { return static_cast<int64_t>(tensor.bytes.size() / size_of(dtype_of(tensor))); }

}  // namespace

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(count_of(tensor));
  convert(tensor.bytes.data(), dtype_of(tensor), values.data(), DType::f64, std::ssize(values));
  return values;
}

Tensor tensor_of(std::vector<int64_t> shape, std::vector<double> values) {
  const auto owner = std::make_shared<const std::vector<double>>(std::move(values));
  return {tensor_dtype(DType::f64), std::move(shape), std::as_bytes(std::span(*owner)), owner};
}

Tensor reshaped(Tensor tensor, std::vector<int64_t> shape) {
  tensor.shape = std::move(shape);
  return tensor;
}

Tensor permuted(const Tensor& tensor, const std::array<size_t, 4>& order) {
  const auto reordered = [&](const auto& axes) {
    return std::array{axes[order[0]], axes[order[1]], axes[order[2]], axes[order[3]]};
  };
  const std::vector<int64_t>& sizes = tensor.shape;
  const CoreView whole = CoreView::contiguous(tensor.bytes.data(), {sizes[0], sizes[1], sizes[2], sizes[3]});
  const auto [a, b, c, d] = reordered(sizes);
  std::vector<std::byte> bytes(tensor.bytes.size());
  copy_core({whole.data, {a, b, c, d}, reordered(whole.strides)}, dtype_of(tensor), bytes.data(), dtype_of(tensor));
  return Tensor::owning(tensor.dtype, {a, b, c, d}, std::move(bytes));
}

Tensor contracted(const Tensor& left, const Tensor& right) {
  const std::vector<double> a = values_of(left), b = values_of(right);
  const int64_t inner = left.shape.back();
  const int64_t rows = std::ssize(a) / inner, columns = std::ssize(b) / inner;
  std::vector<double> product(rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < inner; ++k) {
      const double factor = a[row * inner + k];
      for (int64_t column = 0; column < columns; ++column) {
        product[row * columns + column] += factor * b[k * columns + column];
      }
    }
  }
  std::vector<int64_t> shape(left.shape.begin(), left.shape.end() - 1);
  shape.insert(shape.end(), right.shape.begin() + 1, right.shape.end());
  return tensor_of(std::move(shape), std::move(product));
}

Tensor scaled(const Tensor& tensor, std::span<const double> factors) {
  std::vector<double> values = values_of(tensor);
  for (auto value = values.begin(); value != values.end();) {
    for (const double factor : factors) *value++ *= factor;
  }
  return tensor_of(tensor.shape, std::move(values));
}

Tensor stored_as(const Tensor& tensor, DType dtype) {
  if (dtype == dtype_of(tensor) && tensor.owner) return tensor;
  std::vector<std::byte> bytes(count_of(tensor) * size_of(dtype));
  convert(tensor.bytes.data(), dtype_of(tensor), bytes.data(), dtype, count_of(tensor));
  return Tensor::owning(tensor_dtype(dtype), tensor.shape, std::move(bytes));
}

bool fits(const Tensor& tensor, DType dtype) {
  if (dtype == dtype_of(tensor)) return true;
  constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
  const std::vector<double> values = values_of(tensor);
  // Values far below the largest may underflow, or one denormal would widen a whole layer.
  double negligible = 0;
  for (const double value : values) {
    if (std::isfinite(value)) negligible = std::max(negligible, kEpsilon * std::abs(value));
  }
  return with_element_type(dtype, [&]<class Stored>(Stored /*type*/) {
    return std::ranges::all_of(values, [&](double exact) {
      const auto rounded = hwy::ConvertScalarTo<double>(hwy::ConvertScalarTo<Stored>(exact));
      return !std::isfinite(exact) || std::abs(rounded - exact) <= kEpsilon * std::max(std::abs(exact), negligible);
    });
  });
}

}  // namespace ttfuse::importing
