#include "formats/distance.hpp"

#include <Eigen/Core>
#include <cmath>

#include "tt/element.hpp"

namespace ttfuse::formats {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A row for each index of the left bond.
Matrix values_of(const CoreView& core, DType dtype) {
  Matrix values(core.shape.rank_left, core.shape.elements() / core.shape.rank_left);
  copy_core(core, dtype, values.data(), DType::f64);
  return values;
}

/// Takes the inner products of two trains' left parts, by bond index, past one more core of each.
Matrix extended(const Matrix& products, const Matrix& first, const Matrix& second, int64_t bond) {
  const auto by_right_bond = [bond](const Matrix& core) { return Matrix::Map(core.data(), core.size() / bond, bond); };
  const Matrix mixed = products.transpose() * first;
  return by_right_bond(mixed).transpose() * by_right_bond(second);
}

}  // namespace

double relative_distance(const Weights& changed, const Weights& original, int64_t rank) {
  Matrix of_changed = Matrix::Ones(1, 1);
  Matrix across = of_changed;
  Matrix of_original = of_changed;
  for (size_t k = 0; k < original.cores.size(); ++k) {
    const int64_t bond = std::min(original.cores[k].shape.rank_right, rank);
    const Matrix new_core = values_of(changed.cores[k].sliced(rank), changed.dtype);
    const Matrix old_core = values_of(original.cores[k].sliced(rank), original.dtype);
    of_changed = extended(of_changed, new_core, new_core, bond);
    across = extended(across, new_core, old_core, bond);
    of_original = extended(of_original, old_core, old_core, bond);
  }
  const double squared = of_changed(0) - 2 * across(0) + of_original(0);
  return squared <= 0 ? 0 : std::sqrt(squared / std::abs(of_original(0)));
}

}  // namespace ttfuse::formats
