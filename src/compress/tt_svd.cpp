#include "compress/tt_svd.hpp"

#include <cmath>
#include <functional>

#include "compress/spectrum.hpp"

namespace ttfuse::compress {
namespace {

/// Of a train whose bonds are `rank`, or less where the modes cannot use that many.
double parameters_at(const Modes& modes, int64_t rank) {
  double after = 1;
  for (int64_t k = 0; k < modes.count(); ++k) after *= static_cast<double>(modes.entries(k));
  double parameters = 0;
  double bond = 1;
  for (int64_t k = 0; k < modes.count(); ++k) {
    const double rows = bond * static_cast<double>(modes.entries(k));
    after /= static_cast<double>(modes.entries(k));
    bond = std::min({static_cast<double>(rank), rows, after});
    parameters += rows * bond;
  }
  return parameters;
}

/// The highest rank that all bonds can have at once, or 0.
int64_t common_rank(const Modes& modes, const Goal& goal) {
  int64_t rank = goal.max_rank;
  while (rank > 0 && parameters_at(modes, rank) > static_cast<double>(goal.max_parameters)) --rank;
  return rank;
}

/// Given a core's number and what the truncation before it kept, gives all that lies right of that core's left bond.
using Continuation = std::function<Matrix(int64_t core, Matrix kept)>;

/// Truncates bond by bond. `start` has the whole energy.
std::optional<Train> sweep(const Matrix& start, const Modes& modes, const Goal& goal, const Continuation& next,
                           double& lost) {
  const double total = energy_of(start);
  // The least positive budget stands for "only zeros may go".
  const double allowed = goal.error > 0 ? std::max(goal.error * goal.error * total, 1e-300) : 0;
  const int64_t max_rank = goal.binding ? goal.max_rank : common_rank(modes, goal);
  Train train{modes};
  Matrix rest;
  int64_t bond = 1;
  int64_t spare = goal.max_parameters;
  lost = 0;
  for (int64_t k = 0; k + 1 < modes.count(); ++k) {
    const auto unfolding = with_rows(k == 0 ? start : rest, bond * modes.entries(k));
    const int64_t rank = std::min(max_rank, spare / (unfolding.rows() + modes.entries(k + 1)));
    if (rank < 1) return {};
    const double sharers = goal.greedy ? 1 : static_cast<double>(modes.count() - 1 - k);
    std::optional<Subspace> kept = truncate(unfolding, {rank, (allowed - lost) / sharers, goal.binding});
    if (!kept) return {};
    rest = next(k + 1, product(kept->basis.transpose(), unfolding));
    bond = kept->basis.cols();
    spare -= kept->basis.size();
    lost += kept->lost;
    train.cores.push_back(std::move(kept->basis));
    train.energies.push_back(std::move(kept->energies));
  }
  if (modes.count() == 1) rest = start;
  if (rest.size() > spare) return {};
  rest.resize(rest.size(), 1);
  train.cores.push_back(std::move(rest));
  lost = total > 0 ? lost / total : 0;
  return train;
}

/// A truncation turns the singular directions of the bonds before it, so those are found again.
std::optional<Train> sorted(std::optional<Train> train) {
  return train && train->modes.count() > 2 ? rounded(std::move(*train)) : std::move(train);
}

}  // namespace

std::optional<Train> tt_svd(const Matrix& entries, const Modes& modes, const Goal& goal) {
  double lost = 0;
  return sorted(sweep(entries, modes, goal, [](int64_t /*core*/, Matrix kept) { return kept; }, lost));
}

std::optional<Train> rounded(Train train, const Goal& goal, double* lost) {
  for (int64_t k = train.modes.count() - 1; k > 0; --k) orthonormalise_rows(train, k);
  const auto next = [&](int64_t k, const Matrix& kept) {
    return product(kept, with_rows(train.cores[k], kept.cols()));
  };
  double share = 0;
  std::optional<Train> result = sweep(train.cores.front(), train.modes, goal, next, share);
  if (lost != nullptr) *lost = share;
  return result && result->shape() != train.shape() ? sorted(std::move(result)) : std::move(result);
}

}  // namespace ttfuse::compress
