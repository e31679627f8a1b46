#include "compress/distance.hpp"

#include <cmath>

#include "compress/matrix.hpp"
#include "tt/element.hpp"

namespace ttfuse::compress {
namespace {

using Doubles = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Inner products of the two trains' parts on one side of a bond, by its index.
struct Products {
  Doubles changed, across, original;

  [[nodiscard]] Products sliced(int64_t rank) const {
    const int64_t bond = std::min<int64_t>(rank, changed.rows());
    return {changed.topLeftCorner(bond, bond), across.topLeftCorner(bond, bond), original.topLeftCorner(bond, bond)};
  }
};

/// Of the first core, whose bond is its last axis and so `kOrder` is by column, or of the last. These are the largest
/// in a low-rank layer, so they are multiplied in FP32. The change is taken first, which leaves nothing to cancel.
template <int kOrder>
Products outer_products(const Weights& changed, const Weights& original, size_t k) {
  const CoreShape& shape = original.cores[k].shape;
  const int64_t bond = kOrder == Eigen::ColMajor ? shape.rank_right : shape.rank_left;
  using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
  Floats values(bond, shape.elements() / bond);
  Floats stacked(2 * bond, values.cols());
  copy_core(original.cores[k], original.dtype, values.data(), DType::f32);
  const Eigen::VectorXf scales = values.cwiseAbs().rowwise().maxCoeff().cwiseMax(std::numeric_limits<float>::min());
  stacked.topRows(bond) = values.array().colwise() / scales.array();
  copy_core(changed.cores[k], changed.dtype, values.data(), DType::f32);
  stacked.bottomRows(bond) = (values.array().colwise() / scales.array()).matrix() - stacked.topRows(bond);

  const Matrix lower = gram(stacked);
  const auto unscaled = [&](const Matrix& block) -> Doubles {
    return scales.cast<double>().asDiagonal() * block.cast<double>() * scales.cast<double>().asDiagonal();
  };
  Products products{.changed = unscaled(lower.bottomRightCorner(bond, bond).selfadjointView<Eigen::Lower>()),
                    .across = unscaled(lower.bottomLeftCorner(bond, bond)),
                    .original = unscaled(lower.topLeftCorner(bond, bond).selfadjointView<Eigen::Lower>())};
  // So far the first two have the change in place of the changed core.
  products.changed += products.across + products.across.transpose() + products.original;
  products.across += products.original;
  return products;
}

/// A row for each index of the left bond.
Doubles values_of(const CoreView& core, DType dtype) {
  Doubles values(core.shape.rank_left, core.shape.elements() / core.shape.rank_left);
  copy_core(core, dtype, values.data(), DType::f64);
  return values;
}

/// Takes the products of the left parts past one more core of each train.
Products extended(const Products& left, const Doubles& changed, const Doubles& original, int64_t bond) {
  const auto by_right_bond = [bond](const Doubles& core) {
    return Doubles::Map(core.data(), core.size() / bond, bond);
  };
  const auto extend = [&](const Doubles& products, const Doubles& first, const Doubles& second) -> Doubles {
    const Doubles mixed = products.transpose() * first;
    return by_right_bond(mixed).transpose() * by_right_bond(second);
  };
  return {extend(left.changed, changed, changed), extend(left.across, changed, original),
          extend(left.original, original, original)};
}

double distance_of(const Products& left, const Products& right) {
  const auto whole = [&](Doubles Products::* part) { return (left.*part).cwiseProduct(right.*part).sum(); };
  const double squared = whole(&Products::changed) - 2 * whole(&Products::across) + whole(&Products::original);
  return squared <= 0 ? 0 : std::sqrt(squared / std::abs(whole(&Products::original)));
}

}  // namespace

std::vector<double> relative_distances(const Weights& changed, const Weights& original,
                                       std::span<const int64_t> ranks) {
  const size_t last = original.cores.size() - 1;
  const Doubles one = Doubles::Ones(1, 1);
  const Products first = outer_products<Eigen::ColMajor>(changed, original, 0);
  const Products right = last == 0 ? Products{one, one, one} : outer_products<Eigen::RowMajor>(changed, original, last);
  std::vector<double> distances;
  for (const int64_t rank : ranks) {
    Products left = first.sliced(rank);
    for (size_t k = 1; k < last; ++k) {
      const CoreView core = original.cores[k].sliced(rank);
      left = extended(left, values_of(changed.cores[k].sliced(rank), changed.dtype), values_of(core, original.dtype),
                      core.shape.rank_right);
    }
    distances.push_back(distance_of(left, right.sliced(rank)));
  }
  return distances;
}

}  // namespace ttfuse::compress
