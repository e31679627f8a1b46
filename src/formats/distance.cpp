#include "formats/distance.hpp"

#include <cmath>

#include "tt/element.hpp"

namespace ttfuse::formats {
namespace {

using Matrix = std::vector<double>;

/// a^T b, for row-major matrices of `depth` rows.
Matrix transposed_product(const Matrix& a, const Matrix& b, int64_t depth) {
  // A pass reads as many rows of b as stay in the cache.
  constexpr int64_t kPassValues = 1 << 15;
  const int64_t rows = std::ssize(a) / depth;
  const int64_t columns = std::ssize(b) / depth;
  const int64_t pass = std::max<int64_t>(kPassValues / columns, 1);
  Matrix product(rows * columns);
  for (int64_t begin = 0; begin < depth; begin += pass) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = begin; k < std::min(depth, begin + pass); ++k) {
        const double factor = a[k * rows + row];
        for (int64_t column = 0; column < columns; ++column) {
          product[row * columns + column] += factor * b[k * columns + column];
        }
      }
    }
  }
  return product;
}

Matrix values_of(const CoreView& core, DType dtype) {
  Matrix values(core.shape.elements());
  copy_core(core, dtype, values.data(), DType::f64);
  return values;
}

/// Takes the inner products of two trains' left parts, by bond index, past one more core of each.
Matrix extended(const Matrix& products, const Matrix& first, const Matrix& second, const CoreShape& shape) {
  return transposed_product(transposed_product(products, first, shape.rank_left), second,
                            shape.elements() / shape.rank_right);
}

}  // namespace

double relative_distance(const Weights& changed, const Weights& original, int64_t rank) {
  Matrix of_changed{1};
  Matrix across{1};
  Matrix of_original{1};
  for (size_t k = 0; k < original.cores.size(); ++k) {
    const CoreShape shape = original.cores[k].shape.sliced(rank);
    const Matrix new_core = values_of(changed.cores[k].sliced(rank), changed.dtype);
    const Matrix old_core = values_of(original.cores[k].sliced(rank), original.dtype);
    of_changed = extended(of_changed, new_core, new_core, shape);
    across = extended(across, new_core, old_core, shape);
    of_original = extended(of_original, old_core, old_core, shape);
  }
  const double squared = of_changed[0] - 2 * across[0] + of_original[0];
  return squared <= 0 ? 0 : std::sqrt(squared / std::abs(of_original[0]));
}

}  // namespace ttfuse::formats
