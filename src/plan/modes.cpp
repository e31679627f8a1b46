// Saved checkpoints depend on every rule and constant here, so none of them may follow a device or a kernel.
#include "ttfuse/modes.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <tuple>

#include "tt/check.hpp"
#include "tt/divisors.hpp"
#include "tt/integer.hpp"

namespace ttfuse {
namespace {

using Sizes = std::vector<int64_t>;

struct Modes {
  Sizes in, out;
};

/// Multiply-adds of one term of a Factoring, on whole tensor-core tiles.
int64_t padded_multiply_adds(int64_t m, int64_t k, int64_t j, int64_t n) {
  return round_up(m, 64) * round_up(j, 16) * (round_up(k, 16) + round_up(n, 8));
}

/// One Kronecker term of a two-core layer.
struct Term {
  int64_t out_left, in_left, out_right, in_right;

  [[nodiscard]] int64_t parameters() const { return out_left * in_left + out_right * in_right; }
  [[nodiscard]] int64_t matrix_rank() const { return std::min(out_left, in_left) * std::min(out_right, in_right); }
  [[nodiscard]] int64_t cost() const {
    return std::min(padded_multiply_adds(out_left, in_left, in_right, out_right),
                    padded_multiply_adds(out_right, in_right, in_left, out_left));
  }
  /// Lower is better. Cost alone would always choose plain low rank, whose terms have a matrix rank of 1.
  [[nodiscard]] auto preference() const { return std::tuple(-matrix_rank(), cost(), parameters(), out_left, in_left); }
};

Modes two_core_modes(int64_t in_features, int64_t out_features) {
  std::vector<Term> terms;
  const Sizes in_divisors = divisors_of(in_features);
  for (const int64_t out : divisors_of(out_features)) {
    for (const int64_t in : in_divisors) terms.push_back({out, in, out_features / out, in_features / in});
  }
  const int64_t fewest = std::ranges::min(terms, {}, &Term::parameters).parameters();
  std::erase_if(terms, [&](const Term& term) { return term.parameters() > fewest + fewest / 4; });
  const Term best = std::ranges::min(terms, {}, &Term::preference);
  return {{best.in_left, best.in_right}, {best.out_left, best.out_right}};
}

/// `count` ascending factors of `width`, taken from `allowed`: the largest as small as can be, then the next, and so
/// on.
std::optional<Sizes> balanced_factors(int64_t width, size_t count, std::span<const int64_t> allowed) {
  if (width == 1) return Sizes(count, 1);
  // The first of `allowed` is 1, which cannot be the largest factor.
  for (size_t i = 1; count > 0 && i < allowed.size(); ++i) {
    if (width % allowed[i] != 0) continue;
    if (auto factors = balanced_factors(width / allowed[i], count - 1, allowed.first(i + 1))) {
      factors->push_back(allowed[i]);
      return factors;
    }
  }
  return {};
}

/// Pairs large modes with large ones, which gives each term the highest matrix rank.
Sizes modes_facing(const Sizes& given, int64_t width) {
  std::vector<size_t> by_size(given.size());
  std::ranges::iota(by_size, 0);
  std::ranges::stable_sort(by_size, {}, [&](size_t k) { return given[k]; });
  const Sizes factors = balanced_factors(width, given.size(), divisors_of(width)).value();
  Sizes modes(given.size());
  for (size_t i = 0; i < by_size.size(); ++i) modes[by_size[i]] = factors[i];
  return modes;
}

void check_side(std::string_view side, int64_t features, std::span<const int64_t> modes) {
  require(features >= 1 && features <= kMaxFeatures, "{}_features is {}, expected 1 to {}", side, features,
          kMaxFeatures);
  if (modes.empty()) return;
  require(std::ranges::min(modes) >= 1, "{}_modes are {}, expected each to be at least 1", side, modes);
  // A double cannot wrap around to the right answer.
  const double product = std::ranges::fold_left(modes, 1.0, std::multiplies<double>{});
  require(product == static_cast<double>(features), "{0}_modes {1} multiply to {2}, expected {0}_features, {3}", side,
          modes, product, features);
}

}  // namespace

Shape choose_shape(int64_t in_features, int64_t out_features, int64_t max_rank, std::span<const int64_t> in_modes,
                   std::span<const int64_t> out_modes) {
  check_side("in", in_features, in_modes);
  check_side("out", out_features, out_modes);
  require(max_rank >= 1, "max_rank is {}, expected at least 1", max_rank);

  Modes modes{{in_modes.begin(), in_modes.end()}, {out_modes.begin(), out_modes.end()}};
  if (modes.in.empty() && modes.out.empty()) modes = two_core_modes(in_features, out_features);
  if (modes.in.empty()) modes.in = modes_facing(modes.out, in_features);
  if (modes.out.empty()) modes.out = modes_facing(modes.in, out_features);

  Sizes bonds;
  int64_t left_entries = 1;
  for (size_t k = 0; k + 1 < std::min(modes.in.size(), modes.out.size()); ++k) {
    left_entries *= modes.in[k] * modes.out[k];
    bonds.push_back(std::min({max_rank, left_entries, in_features * out_features / left_entries}));
  }
  return {modes.in, modes.out, bonds};
}

}  // namespace ttfuse
