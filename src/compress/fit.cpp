#include "compress/fit.hpp"

#include "compress/mode_search.hpp"
#include "tt/check.hpp"

namespace ttfuse::compress {
namespace {

constexpr double kDamping = 0.01;
constexpr int kSweeps = 3;
constexpr int kStepsPerCore = 6;

double dot(const Matrix& a, const Matrix& b) { return a.cast<double>().cwiseProduct(b.cast<double>()).sum(); }

/// W as a linear function of one core.
class Surroundings {
 public:
  Surroundings(const Train& train, int64_t core)
      : modes_(train.modes), left_(train.merged(0, core)), right_(train.merged(core + 1, modes_.count())) {
    right_.resize(train.cores[core].cols(), right_.size() / train.cores[core].cols());
  }

  [[nodiscard]] Matrix weight_with(const Matrix& core) const {
    const Matrix joined = product(left_, with_rows(core, left_.cols()));
    return as_weight(product(with_rows(joined, joined.size() / right_.rows()), right_), modes_);
  }

  /// The adjoint.
  [[nodiscard]] Matrix core_from(const Matrix& weight) const {
    const Matrix entries = interleaved(weight, modes_);
    const Matrix joined = product(with_rows(entries, entries.size() / right_.cols()), right_.transpose());
    Matrix core = product(left_.transpose(), with_rows(joined, left_.rows()));
    core.resize(core.size() / right_.rows(), right_.rows());
    return core;
  }

 private:
  const Modes& modes_;
  Matrix left_, right_;
};

/// Conjugate gradients on the normal equations. No step raises the error.
void improve(Matrix& core, const Surroundings& around, const Matrix& weight, const Matrix& moments) {
  Matrix residual = around.core_from(product(Matrix(weight - around.weight_with(core)), moments));
  Matrix direction = residual;
  double energy = energy_of(residual);
  for (int step = 0; step < kStepsPerCore; ++step) {
    const Matrix image = around.core_from(product(around.weight_with(direction), moments));
    const double curvature = dot(direction, image);
    if (curvature <= 0) return;
    const auto length = static_cast<float>(energy / curvature);
    core += length * direction;
    residual -= length * image;
    const double before = std::exchange(energy, energy_of(residual));
    direction = residual + static_cast<float>(energy / before) * direction;
  }
}

}  // namespace

Matrix input_factor(std::span<const float> moments, int64_t in_features) {
  require(std::ssize(moments) == in_features * in_features, "the input moments have {0} values, expected {1} x {1}",
          moments.size(), in_features);
  Matrix symmetric = Eigen::Map<const Matrix>(moments.data(), in_features, in_features);
  require(symmetric.allFinite(), "the calibration inputs have a value that is not finite");
  normalise(symmetric);
  const double mean = symmetric.diagonal().mean();
  std::optional<Matrix> factor = cholesky(std::move(symmetric), mean > 0 ? kDamping * mean : 1);
  require(factor.has_value(), "the input moments have a negative eigenvalue, expected a mean of x x^T");
  return std::move(factor).value();
}

std::optional<Train> fit_low_rank(const Matrix& weight, const Matrix& outputs, const Goal& goal) {
  // Projecting W on the leading directions of its outputs needs no inverse of L.
  std::optional<Train> train = tt_svd(outputs, low_rank_modes(weight), goal);
  if (!train) return {};
  train->cores[1] = product(train->cores[0].transpose(), weight);
  train->cores[1].resize(train->cores[1].size(), 1);
  return train;
}

Train refine(Train train, const Matrix& weight, const Matrix& factor) {
  const Matrix moments = product(factor, factor.transpose());
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (int64_t k = train.modes.count() - 1; k >= 0; --k) {
      // With orthonormal cores on both sides, the equations are no worse conditioned than the moments.
      improve(train.cores[k], Surroundings(train, k), weight, moments);
      if (k > 0) orthonormalise_rows(train, k);
    }
    train = rounded(std::move(train)).value();
  }
  return train;
}

}  // namespace ttfuse::compress
