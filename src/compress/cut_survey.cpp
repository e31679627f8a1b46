#include "compress/cut_survey.hpp"

#include <numeric>
#include <random>
#include <set>

#include "cpu/team.hpp"
#include "tt/divisors.hpp"

namespace ttfuse::compress {
namespace {

/// Every cut gets a small sample, and the most promising ones a larger.
constexpr int64_t kSmallSample = 48;
constexpr int64_t kLargeSample = 256;
constexpr size_t kLargeSamples = 24;
constexpr int64_t kColumnsPerRow = 4;
/// The Gram matrix of a sample shows no smaller error.
constexpr double kLeastError = 1e-3;

/// One side of a cut: a grid of places in W.
struct Side {
  int64_t out, out_stride, in, in_stride;

  [[nodiscard]] int64_t size() const { return out * in; }

  /// Up to `count` different places, by Floyd's method.
  [[nodiscard]] std::vector<int64_t> sample(int64_t count, std::mt19937_64& bits) const {
    std::set<int64_t> chosen;
    for (int64_t last = std::max<int64_t>(size() - count, 0); last < size(); ++last) {
      if (!chosen.insert(static_cast<int64_t>(bits() % (last + 1))).second) chosen.insert(last);
    }
    std::vector<int64_t> places;
    places.reserve(chosen.size());
    for (const int64_t index : chosen) places.push_back(index / in * out_stride + index % in * in_stride);
    return places;
  }
};

/// What 1 / effective rank is for random values.
double chance_overlap(int64_t rows, int64_t columns) {
  return 1 / static_cast<double>(rows) + 1 / static_cast<double>(columns);
}

void examine(const Matrix& weight, int64_t size, SurveyedCut& cut) {
  const Side right{weight.rows() / cut.out, weight.cols(), weight.cols() / cut.in, 1};
  const Side left{cut.out, right.out * weight.cols(), cut.in, right.in};
  const auto& [shorter, longer] = left.size() <= right.size() ? std::tie(left, right) : std::tie(right, left);
  std::mt19937_64 bits(cut.out * weight.cols() + cut.in);
  const std::vector<int64_t> rows = shorter.sample(size, bits);
  const std::vector<int64_t> columns = longer.sample(kColumnsPerRow * size, bits);
  Matrix sample(rows.size(), columns.size());
  for (int64_t at = 0; const int64_t row : rows) {
    for (const int64_t column : columns) sample(at++) = weight(row + column);
  }
  cut.energies = eigenpairs(gram(sample), 0).values;
  cut.has_every_row = sample.rows() == shorter.size();

  const double total = std::reduce(cut.energies.begin(), cut.energies.end());
  if (total == 0) return;
  const double overlap = std::inner_product(cut.energies.begin(), cut.energies.end(), cut.energies.begin(), 0.0);
  const double structure = overlap / (total * total) - chance_overlap(sample.rows(), sample.cols());
  const double chance = chance_overlap(left.size(), right.size());
  cut.spread = chance / (chance + std::max(structure, 0.0));
}

void examine_all(const Matrix& weight, int64_t size, const std::vector<SurveyedCut*>& cuts) {
  cpu::with_team(0, static_cast<double>(cuts.size() * size), [&](const cpu::Team& team) {
    for (size_t i = team.member; i < cuts.size(); i += team.size) examine(weight, size, *cuts[i]);
  });
}

}  // namespace

std::optional<int64_t> SurveyedCut::rank_for(double error) const {
  double spare = std::pow(std::max(error, kLeastError), 2) * std::reduce(energies.begin(), energies.end());
  auto rank = std::ssize(energies);
  for (; rank > 1 && energies[rank - 1] <= spare; --rank) spare -= energies[rank - 1];
  if (!has_every_row && 4 * rank > 3 * std::ssize(energies)) return {};
  return rank;
}

std::vector<SurveyedCut> survey_cuts(const Matrix& weight) {
  std::vector<SurveyedCut> cuts;
  for (const int64_t out : divisors_of(weight.rows())) {
    for (const int64_t in : divisors_of(weight.cols())) {
      if (out * in > 1 && out * in < weight.size()) cuts.push_back({out, in});
    }
  }
  std::vector<SurveyedCut*> open;
  open.reserve(cuts.size());
  for (SurveyedCut& cut : cuts) open.push_back(&cut);
  examine_all(weight, kSmallSample, open);

  std::erase_if(open, [](const SurveyedCut* cut) { return cut->rank_for(0).has_value(); });
  std::ranges::stable_sort(open, {}, &SurveyedCut::spread);
  open.resize(std::min(open.size(), kLargeSamples));
  examine_all(weight, kLargeSample, open);
  return cuts;
}

}  // namespace ttfuse::compress
