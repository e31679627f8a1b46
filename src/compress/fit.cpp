#include "compress/fit.hpp"

#include "compress/mode_search.hpp"
#include "tt/check.hpp"

namespace ttfuse::compress {
namespace {

constexpr float kDamping = 0.01F;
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

Calibration::Calibration(std::span<const float> input_moments, const Matrix& weight) {
  const int64_t inputs = weight.cols();
  require(std::ssize(input_moments) == inputs * inputs, "the input moments have {0} values, expected {1} x {1}",
          input_moments.size(), inputs);
  moments = Eigen::Map<const Matrix>(input_moments.data(), inputs, inputs);
  require(moments.allFinite(), "the calibration inputs have a value that is not finite");
  normalise(moments);
  const float mean = moments.diagonal().mean();
  moments.diagonal().array() += mean > 0 ? kDamping * mean : 1;
  std::optional<Matrix> lower = cholesky(moments);
  require(lower.has_value(), "the input moments have a negative eigenvalue, expected a mean of x x^T");
  factor = std::move(lower).value();
  outputs = product(weight, factor);
}

std::optional<Train> fit_low_rank(const Matrix& weight, const Calibration& calibration, const Goal& goal) {
  // Projecting W on the leading directions of its outputs needs no inverse of L.
  std::optional<Train> train = tt_svd(calibration.outputs, low_rank_modes(weight), goal);
  if (!train) return {};
  train->cores[1] = product(train->cores[0].transpose(), weight);
  train->cores[1].resize(train->cores[1].size(), 1);
  return train;
}

Train refine(Train train, const Matrix& weight, const Calibration& calibration) {
  for (int64_t k = train.modes.count() - 1; k >= 0; --k) {
    // With orthonormal cores on both sides, the equations are no worse conditioned than the moments.
    improve(train.cores[k], Surroundings(train, k), weight, calibration.moments);
    if (k > 0) orthonormalise_rows(train, k);
  }
  return rounded(std::move(train)).value();
}

}  // namespace ttfuse::compress
