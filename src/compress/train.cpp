#include "compress/train.hpp"

#include <cmath>

#include "cpu/team.hpp"
#include "tt/check.hpp"
#include "tt/element.hpp"

namespace ttfuse::compress {
namespace {

/// What each index of one side of W adds to an entry's place among the interleaved ones.
std::vector<int64_t> offsets_of(const Modes& modes, bool outputs) {
  std::vector<int64_t> offsets{0};
  for (int64_t k = 0; k < modes.count(); ++k) {
    std::vector<int64_t> longer;
    for (const int64_t offset : offsets) {
      for (int64_t index = 0; index < (outputs ? modes.out[k] : modes.in[k]); ++index) {
        longer.push_back(offset * modes.entries(k) + index * (outputs ? modes.in[k] : 1));
      }
    }
    offsets = std::move(longer);
  }
  return offsets;
}

/// Calls `move(place in W, place among the interleaved entries)` for every entry.
template <class Move>
void for_each_entry(const Modes& modes, const Move& move) {
  constexpr double kEntriesPerUs = 500;
  const std::vector<int64_t> rows = offsets_of(modes, true);
  const std::vector<int64_t> columns = offsets_of(modes, false);
  cpu::with_team(0, static_cast<double>(rows.size() * columns.size()) / kEntriesPerUs, [&](const cpu::Team& team) {
    const cpu::Range mine = team.share(std::ssize(rows));
    for (int64_t row = mine.begin, place = row * std::ssize(columns); row < mine.end; ++row) {
      for (const int64_t column : columns) move(place++, rows[row] + column);
    }
  });
}

/// The fourth roots of a bond's energies, relative to the largest, and never 0.
Eigen::VectorXf shares_of(const std::vector<double>& energies) {
  constexpr double kLeast = 1e-14;
  const Eigen::Map<const Eigen::ArrayXd> values(energies.data(), std::ssize(energies));
  if (energies.front() == 0) return Eigen::VectorXf::Ones(values.size());
  return (values / energies.front()).max(kLeast).sqrt().sqrt().cast<float>();
}

}  // namespace

Shape Train::shape() const {
  std::vector<int64_t> bonds;
  for (int64_t k = 0; k + 1 < modes.count(); ++k) bonds.push_back(cores[k].cols());
  return {modes.in, modes.out, bonds};
}

Matrix Train::merged(int64_t first, int64_t last) const {
  if (first == last) return Matrix::Ones(1, 1);
  Matrix result = cores[first];
  for (int64_t k = first + 1; k < last; ++k) {
    result = product(result, with_rows(cores[k], result.cols()));
    result.resize(result.size() / cores[k].cols(), cores[k].cols());  // Of the same size, so the values stay.
  }
  return result;
}

void orthonormalise_rows(Train& train, int64_t core) {
  Matrix& before = train.cores[core - 1];
  Matrix& own = train.cores[core];
  const auto unfolding = with_rows(own, before.cols());
  const int64_t right_bond = own.cols();
  const Matrix basis = unfolding.rows() < unfolding.cols() ? orthonormal(unfolding.transpose())
                                                           : Matrix::Identity(unfolding.cols(), unfolding.cols());
  before = product(before, product(unfolding, basis));
  own = basis.transpose();
  own.resize(basis.size() / right_bond, right_bond);
}

Matrix interleaved(const Matrix& weight, const Modes& modes) {
  Matrix entries(weight.size(), 1);
  for_each_entry(modes, [&](int64_t in_weight, int64_t place) { entries(place) = weight(in_weight); });
  return entries;
}

Matrix as_weight(const Matrix& entries, const Modes& modes) {
  const auto rows = std::ssize(offsets_of(modes, true));
  Matrix weight(rows, entries.size() / rows);
  for_each_entry(modes, [&](int64_t in_weight, int64_t place) { weight(in_weight) = entries(place); });
  return weight;
}

double normalise(Matrix& matrix) {
  const float largest = matrix.cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  require(std::isfinite(largest), "there is a value of {}, expected all to be finite in float32", largest);
  const int exponent = std::isnormal(largest) ? std::ilogb(largest) : 0;
  matrix *= std::ldexp(1.0F, -exponent);
  return std::ldexp(1.0, exponent);
}

OwnedWeights balanced_cores(Train train, double scale, DType dtype) {
  std::vector<Matrix>& cores = train.cores;
  for (size_t k = 0; k + 1 < cores.size(); ++k) {
    const Eigen::VectorXf shares = shares_of(train.energies[k]);
    cores[k].array().rowwise() *= shares.array().transpose();
    Eigen::Map<Matrix>(cores[k + 1].data(), shares.size(), cores[k + 1].size() / shares.size()).array().colwise() /=
        shares.array();
  }
  // A core of zeros stays so, and the others can then still learn.
  const auto norm_of = [](const Matrix& core) { return core.isZero(0) ? 1 : std::sqrt(energy_of(core)); };
  double log_norms = std::log(scale);
  for (const Matrix& core : cores) log_norms += std::log(norm_of(core));
  const double norm = std::exp(log_norms / static_cast<double>(cores.size()));
  return {{train.shape(), dtype}, [&](std::optional<size_t> k) {
            Matrix core = std::move(cores[k.value()]);
            core *= static_cast<float>(norm / norm_of(core));
            std::vector<std::byte> bytes(core.size() * size_of(dtype));
            convert(core.data(), DType::f32, bytes.data(), dtype, core.size());
            return bytes;
          }};
}

Train train_of(const Weights& weights, double& scale) {
  const Shape shape = weights.shape();
  Train train{{shape.in_modes(), shape.out_modes()}};
  scale = 1;
  for (const CoreView& view : weights.cores) {
    Matrix& core = train.cores.emplace_back(view.shape.elements() / view.shape.rank_right, view.shape.rank_right);
    copy_core(view, weights.dtype, core.data(), DType::f32);
    scale *= normalise(core);
  }
  return train;
}

}  // namespace ttfuse::compress
