#include "io/import/array.hpp"

#include <cmath>

#include "tt/check.hpp"
#include "tt/element.hpp"

namespace ttfuse::importing {

Array permuted(const Array& array, const std::array<size_t, 4>& order) {
  const auto reordered = [&](const auto& axes) {
    return std::array{axes[order[0]], axes[order[1]], axes[order[2]], axes[order[3]]};
  };
  const std::vector<int64_t>& sizes = array.shape;
  const CoreView whole = CoreView::contiguous(array.values.data(), {sizes[0], sizes[1], sizes[2], sizes[3]});
  const auto [a, b, c, d] = reordered(sizes);
  Array result{{a, b, c, d}, std::vector<double>(array.values.size())};
  copy_core({whole.data, {a, b, c, d}, reordered(whole.strides)}, DType::f64, result.values.data(), DType::f64);
  return result;
}

Array contracted(const Array& left, const Array& right) {
  const int64_t inner = left.shape.back();
  const int64_t rows = std::ssize(left.values) / inner, columns = std::ssize(right.values) / inner;
  require(rows <= kMaxCoreElements / columns, "the product of {} and {} is past the limit on a core, {} elements",
          left.shape, right.shape, kMaxCoreElements);
  Array result{{left.shape.begin(), left.shape.end() - 1}, std::vector<double>(rows * columns)};
  result.shape.insert(result.shape.end(), right.shape.begin() + 1, right.shape.end());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < inner; ++k) {
      for (int64_t column = 0; column < columns; ++column) {
        result.values[row * columns + column] += left.values[row * inner + k] * right.values[k * columns + column];
      }
    }
  }
  return result;
}

Tensor to_tensor(const Array& array, DType dtype) {
  std::vector<std::byte> bytes(array.values.size() * size_of(dtype));
  convert(array.values.data(), DType::f64, bytes.data(), dtype, std::ssize(array.values));
  return Tensor::owning(tensor_dtype(dtype), array.shape, std::move(bytes));
}

bool fits(const Array& array, DType dtype) {
  constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
  std::vector<double> stored(array.values.size());
  convert(to_tensor(array, dtype).bytes.data(), dtype, stored.data(), DType::f64, std::ssize(stored));
  // Values far below the largest may underflow, or one denormal would widen a whole layer.
  double negligible = 0;
  for (const double value : array.values) {
    if (std::isfinite(value)) negligible = std::max(negligible, kEpsilon * std::abs(value));
  }
  return std::ranges::equal(array.values, stored, [&](double exact, double rounded) {
    return !std::isfinite(exact) || std::abs(rounded - exact) <= kEpsilon * std::max(std::abs(exact), negligible);
  });
}

}  // namespace ttfuse::importing
