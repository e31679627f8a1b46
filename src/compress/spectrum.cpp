#include "compress/spectrum.hpp"

#include <numeric>

namespace ttfuse::compress {
namespace {

/// Up to here, the whole Gram matrix costs no more than iterating.
constexpr int64_t kFewRows = 128;
/// A share of the energy below which a difference of FP32 sums, or an eigenvalue of an FP32 Gram matrix, is unsure.
constexpr double kResolution = 1e-4;

/// An orthonormal basis, and a matrix's coordinates in it.
struct Projection {
  Matrix basis, coordinates;
  double lost;
};

Projection project(const View& matrix, double total, Matrix spanning) {
  Projection onto{orthonormal(std::move(spanning)), {}, 0};
  onto.coordinates = product(onto.basis.transpose(), matrix);
  onto.lost = total - energy_of(onto.coordinates);
  if (onto.lost > 10 * kResolution * total) return onto;
  constexpr int64_t kParts = 4;  // Saves memory.
  onto.lost = 0;
  for (int64_t first = 0, step = matrix.rows() / kParts + 1; first < matrix.rows(); first += step) {
    const int64_t count = std::min(step, matrix.rows() - first);
    Matrix difference = product(onto.basis.middleRows(first, count), onto.coordinates);
    difference -= matrix.middleRows(first, count);
    onto.lost += energy_of(difference);
  }
  return onto;
}

/// Subspace iteration from a random start, until a step gains almost nothing.
Projection dominant_range(const View& matrix, double total, int64_t width) {
  constexpr int kMostSteps = 30;
  constexpr double kLeastGain = 2e-3;
  constexpr double kRoundingNoise = 1e-12;
  if (width == matrix.cols()) return project(matrix, total, matrix);
  Projection best = project(matrix, total, product(matrix, random_matrix(matrix.cols(), width)));
  for (int step = 0; step < kMostSteps && best.lost > kRoundingNoise * total; ++step) {
    const double before = best.lost;
    Matrix spanning = product(matrix, best.coordinates.transpose());
    best = {};
    best = project(matrix, total, std::move(spanning));
    if (before - best.lost < kLeastGain * best.lost) break;
  }
  return best;
}

/// By the Gram matrix. It blurs small singular values, but not those of rows that are already graded in size. So where
/// they count, a first rotation grades the rows and a second resolves them.
Subspace rotate_rows(const View& matrix, int64_t count) {
  Matrix overlaps = gram(matrix);
  Eigenpairs pairs = eigenpairs(overlaps, matrix.rows());
  const double smallest = std::reduce(pairs.values.begin() + count - 1, pairs.values.end());
  if (smallest < kResolution * overlaps.trace()) {
    const Matrix first = std::move(pairs.vectors);
    overlaps = gram(product(first.transpose(), matrix));
    pairs = eigenpairs(overlaps, count);
    pairs.vectors = product(first, pairs.vectors);
  }
  const auto end = pairs.values.begin() + count;
  return {pairs.vectors.leftCols(count), {pairs.values.begin(), end}, std::reduce(end, pairs.values.end())};
}

Subspace leading(const View& matrix, int64_t count) {
  const int64_t side = std::min(matrix.rows(), matrix.cols());
  int64_t width = count + 8 + count / 8;
  // In multiply-adds for each entry: a Gram matrix and its eigenvectors, against three steps of iteration.
  const bool whole_is_cheaper = side + 100 * side * side / (matrix.size() / side) < 6 * width;
  if (whole_is_cheaper || 4 * width > 3 * side || matrix.rows() <= kFewRows) width = side;
  if (width == matrix.rows()) return rotate_rows(matrix, count);
  const Projection range = dominant_range(matrix, energy_of(matrix), width);
  Subspace subspace = rotate_rows(range.coordinates, count);
  subspace.basis = product(range.basis, subspace.basis);
  subspace.lost += range.lost;
  return subspace;
}

/// Refuses a matrix of full rank for a fraction of the cost of decomposing it. Some of its rows lose no more than all
/// of them do, and the q smallest eigenvalues of their Gram matrix G add up to at least q^2 / trace(G^-1).
bool surely_loses_more(const View& matrix, int64_t rank, double budget) {
  constexpr int64_t kProbes = 32;
  constexpr double kProbeVariance = 1.0 / 3;
  constexpr double kMargin = 1.1;
  const int64_t side = std::min({matrix.rows(), matrix.cols(), rank + rank / 2});
  const auto beyond = static_cast<double>(side - rank);
  if (beyond < 1) return false;
  Matrix overlaps =
      matrix.rows() <= matrix.cols() ? gram(matrix.topRows(side)) : gram(matrix.leftCols(side).transpose());
  const double shift = std::max(budget, kResolution * overlaps.trace()) / beyond;
  overlaps.diagonal().array() += static_cast<float>(shift);
  const std::optional<Matrix> lower = cholesky(std::move(overlaps));
  if (!lower) return false;
  const double inverse_trace = energy_of(solve_lower(*lower, random_matrix(side, kProbes))) / kProbes / kProbeVariance;
  return beyond * beyond / inverse_trace > kMargin * 2 * beyond * shift;
}

void drop_within(Subspace& subspace, double budget) {
  while (subspace.energies.size() > 1 && subspace.lost + subspace.energies.back() <= budget) {
    subspace.lost += subspace.energies.back();
    subspace.energies.pop_back();
  }
  subspace.basis.conservativeResize(Eigen::NoChange, std::ssize(subspace.energies));
}

}  // namespace

std::optional<Subspace> truncate(const View& matrix, const Truncation& truncation) {
  constexpr int64_t kFirstRank = 32;
  constexpr int64_t kGrowth = 4;
  const auto [max_rank, budget, binding] = truncation;
  const int64_t most = std::min({max_rank, matrix.rows(), matrix.cols()});
  const int64_t first = binding && matrix.rows() > kFewRows ? std::min(most, kFirstRank) : most;
  for (int64_t rank = first;; rank = std::min(most, rank * kGrowth)) {
    Subspace subspace = leading(matrix, rank);
    if (!binding || subspace.lost <= budget) {
      if (budget > 0) drop_within(subspace, budget);
      return subspace;
    }
    // No further direction holds more than the last one found.
    const double least_lost = subspace.lost - static_cast<double>(most - rank) * subspace.energies.back();
    if (rank == most || least_lost > budget || (rank == first && surely_loses_more(matrix, most, budget))) return {};
  }
}

}  // namespace ttfuse::compress
