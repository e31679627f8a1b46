#include "ttfuse/decompose.hpp"

#include <omp.h>

#include <cmath>
#include <numeric>

#include "compress/fit.hpp"
#include "compress/mode_search.hpp"
#include "tt/check.hpp"
#include "ttfuse/modes.hpp"

namespace ttfuse {
namespace compress {
namespace {

/// How much error, size and predicted time count in the choice of a layer: their product, to these powers, is least.
struct Preference {
  double error, size, time;
};
/// Within an error bound, size decides, but an exact layer is worth half as much again as one at the bound.
constexpr Preference kWithinBound{0.05, 1, 0.25};
constexpr Preference kForced{1, 0.05, 0.1};

/// The relative error of storing values in a type, as a root mean square.
double rounding_error(DType dtype) { return dtype == DType::bf16 ? 1.7e-3 : dtype == DType::f16 ? 2.1e-4 : 0; }

/// Below this, what is left of a matrix is the noise of its type or of FP32 arithmetic.
double exact_error(DType dtype) { return std::max(1.5 * rounding_error(dtype), 4e-6); }

Goal goal_of(const Limits& limits, int64_t dense, DType dtype, int64_t cores) {
  Goal goal{.binding = limits.max_error.has_value(),
            .max_rank = std::min(limits.max_rank.value_or(kMaxBond), kMaxBond)};
  if (limits.max_size) {
    goal.max_parameters = std::min(static_cast<int64_t>(*limits.max_size * static_cast<double>(dense)), dense - 1);
  }
  if (limits.max_error) {
    // Leaves room for the rounding of the cores.
    const double rounding = 1.2 * static_cast<double>(cores) * std::pow(rounding_error(dtype), 2);
    goal.error = std::sqrt(std::max(0.999 * std::pow(*limits.max_error, 2) - rounding, 0.0));
  }
  return goal;
}

/// `train` is in canonical gauge, so a slice loses at most the energies that it cuts off.
Decomposition stored(Train train, double scale, DType dtype) {
  std::vector<double> cut_off(train.shape().full_rank());
  for (const std::vector<double>& energies : train.energies) {
    const double total = std::max(std::reduce(energies.begin(), energies.end()), 1e-300);
    double tail = 0;
    for (size_t rank = energies.size() - 1; rank > 0; --rank) cut_off[rank - 1] += (tail += energies[rank] / total);
  }
  return {balanced_cores(std::move(train), scale, dtype), 0, std::move(cut_off)};
}

void set_error(Decomposition& result, double error) {
  result.error = error;
  for (double& slice : result.slice_errors) slice = std::sqrt(error * error + (1 - error * error) * slice);
}

/// Keeps the best of the trains that it tries.
class Contest {
 public:
  Contest(const DenseWeight& dense, const DecomposeOptions& options) : options_(options), dtype_(dense.dtype) {
    weight_.resize(dense.out_features, dense.in_features);
    if (dense.transposed) weight_.resize(dense.in_features, dense.out_features);
    convert(dense.data, dense.dtype, weight_.data(), DType::f32, weight_.size());
    if (dense.release) dense.release();
    if (dense.transposed) weight_.transposeInPlace();
    scale_ = normalise(weight_);
    if (!dense.input_moments.empty()) calibration_.emplace(dense.input_moments, weight_);
    total_ = energy_of(calibration_ ? calibration_->outputs : weight_);
  }

  void try_given(const Modes& modes) { attempt(modes, goal_for(modes)); }

  void search() {
    const double exact = exact_error(dtype_);
    std::vector<Modes> candidates = candidate_modes(weight_, std::array{exact, bound().value_or(kDefaultMaxError)});
    // Low rank is fitted in one step, and then shows which others are not worth refining.
    if (calibration_) std::iter_swap(candidates.begin(), std::ranges::find(candidates, low_rank_modes(weight_)));
    for (const Modes& modes : candidates) {
      Goal goal = goal_for(modes);
      if (!goal.binding) {
        // A rank alone allows the size of plain low rank. Otherwise a cut near one end, which saves nothing, would win.
        goal.max_parameters = std::min(goal.max_parameters, goal.max_rank * (weight_.rows() + weight_.cols()));
        goal.error = exact;
        attempt(modes, goal);
        goal.binding = true;  // Unequal bonds may be exact where equal ones do not fit.
        if (modes.count() > 2) attempt(modes, goal);
        continue;
      }
      bool reached = attempt(modes, goal);
      goal.greedy = true;
      if (modes.count() > 2) reached = attempt(modes, goal) || reached;
      if (reached && best_->error > exact && exact < goal.error) {
        goal.error = exact;
        goal.greedy = false;
        attempt(modes, goal);
      }
    }
  }

  std::optional<Decomposition> winner() && { return std::move(best_); }

 private:
  [[nodiscard]] std::optional<double> bound() const { return options_.limits.max_error; }
  [[nodiscard]] Goal goal_for(const Modes& modes) const {
    return goal_of(options_.limits, weight_.size(), dtype_, modes.count());
  }

  /// Returns whether there was such a train.
  bool attempt(const Modes& modes, Goal goal) {
    if (best_ && goal.binding) {
      constexpr int64_t kHopeless = 2;
      goal.max_parameters = std::min(goal.max_parameters, kHopeless * best_->cores.weights().shape().parameters());
    }
    std::optional<Train> train = train_for(modes, goal);
    if (!train) return false;
    Decomposition result = stored(std::move(*train), scale_, dtype_);
    double scale = 1;
    Train as_stored = train_of(result.cores.weights(), scale);
    as_stored.cores.front() *= static_cast<float>(scale / scale_);
    set_error(result, error_of(std::move(as_stored)));
    if (!(result.error <= bound().value_or(std::numeric_limits<double>::max()))) return false;
    if (!best_ || score(result) < score(*best_)) best_ = std::move(result);
    return true;
  }

  [[nodiscard]] std::optional<Train> train_for(const Modes& modes, const Goal& goal) const {
    if (modes == low_rank_modes(weight_)) {
      return calibration_ ? fit_low_rank(weight_, *calibration_, goal) : tt_svd(weight_, modes, goal);
    }
    std::optional<Train> train = tt_svd(interleaved(weight_, modes), modes, goal);
    if (!train || !calibration_) return train;
    // How far behind the best so far a train may be, before each sweep.
    for (const double lag : {2.0, 1.25, 1.1}) {
      if (best_ && !bound() && error_of(*train) > lag * best_->error) break;
      train = refine(std::move(*train), weight_, *calibration_);
    }
    return train;
  }

  [[nodiscard]] double error_of(Train train) const {
    Matrix difference = train.merged(0, train.modes.count());
    train.cores.clear();  // Memory is at its peak here.
    difference = as_weight(difference, train.modes);
    difference -= weight_;
    const double lost = calibration_ ? energy_of(product(difference, calibration_->factor)) : energy_of(difference);
    return lost == 0 ? 0 : std::sqrt(lost / total_);
  }

  /// Lower is better.
  [[nodiscard]] double score(const Decomposition& result) const {
    const Shape shape = result.cores.weights().shape();
    const double us = Engine({shape, dtype_}, {options_.device}).plan(options_.tokens).predicted_us;
    const Preference powers = bound() ? kWithinBound : kForced;
    return powers.error * std::log(std::max(result.error, 2 * exact_error(dtype_))) +
           powers.size * std::log(shape.parameters()) + powers.time * std::log(us);
  }

  const DecomposeOptions& options_;
  DType dtype_;
  Matrix weight_;
  std::optional<Calibration> calibration_;
  double scale_, total_;
  std::optional<Decomposition> best_;
};

/// Sets OpenMP's thread count for the calling thread while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { omp_set_num_threads(threads > 0 ? threads : before_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace
}  // namespace compress

Limits completed(Limits limits) {
  if (!limits.max_rank && !limits.max_size) limits.max_error = limits.max_error.value_or(kDefaultMaxError);
  return limits;
}

void check_options(const DecomposeOptions& options) {
  const Limits& limits = options.limits;
  const double error = limits.max_error.value_or(kDefaultMaxError);
  const double size = limits.max_size.value_or(1);
  require(error > 0 && error < 1, "the limit on error is {}, expected above 0 and below 1", error);
  require(size > 0 && size <= 1, "the size is {}, expected a share of dense above 0 and at most 1", size);
  require(limits.max_rank.value_or(1) >= 1, "the rank is {}, expected at least 1", limits.max_rank.value_or(1));
  require(options.tokens >= 1, "the tokens are {}, expected at least 1", options.tokens);
  const auto is_positive = [](int64_t mode) { return mode >= 1; };
  const auto& [in, out] = std::tie(options.in_modes, options.out_modes);
  require(std::ranges::all_of(in, is_positive) && std::ranges::all_of(out, is_positive) &&
              (in.empty() || out.empty() || in.size() == out.size()),
          "the modes are {} -> {}, expected one of each a core, and each at least 1", in, out);
}

std::optional<Decomposition> decompose(const DenseWeight& weight, const DecomposeOptions& options) {
  check_options(options);
  const Shape given = choose_shape(weight.in_features, weight.out_features, 1, options.in_modes, options.out_modes);
  const bool searches = options.in_modes.empty() && options.out_modes.empty();
  DecomposeOptions settled = options;
  Limits& limits = settled.limits = completed(options.limits);
  if (searches && limits.max_error) limits.max_size = limits.max_size.value_or(1);

  const compress::ThreadCount threads(options.threads);
  compress::Contest contest(weight, settled);
  searches ? contest.search() : contest.try_given({given.in_modes(), given.out_modes()});
  return std::move(contest).winner();
}

std::optional<Decomposition> round_cores(const Weights& weights, const Limits& limits) {
  check_options({limits});
  require(!weights.device.is_cuda(), "the cores to round are on {}, expected the cpu", to_string(weights.device));
  const Shape shape = weights.shape();
  double scale = 1;
  double lost = 0;
  const compress::Goal goal =
      compress::goal_of(limits, shape.in_features() * shape.out_features(), weights.dtype, std::ssize(weights.cores));
  std::optional<compress::Train> train = compress::rounded(compress::train_of(weights, scale), goal, &lost);
  if (!train) return {};
  Decomposition result = compress::stored(std::move(*train), scale, weights.dtype);
  compress::set_error(result, std::sqrt(lost));
  return result;
}

}  // namespace ttfuse
