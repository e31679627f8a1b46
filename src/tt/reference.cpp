#include "tt/check.hpp"
#include "tt/element.hpp"

namespace ttfuse {
namespace {

/// (done, rank_left, in_mode, rest) becomes (done, out_mode, rank_right, rest).
std::vector<double> apply_core(const std::vector<double>& state, const std::vector<double>& core,
                               const CoreShape& shape, int64_t rest) {
  const auto [rank_left, out_mode, in_mode, rank_right] = shape;
  const int64_t done = std::ssize(state) / (rank_left * in_mode * rest);
  std::vector<double> next(done * out_mode * rank_right * rest);
  for (int64_t d = 0; d < done; ++d) {
    const double* weight = core.data();
    for (int64_t a = 0; a < rank_left; ++a) {
      for (int64_t position = 0; position < out_mode * in_mode; ++position) {
        const double* from = &state[((d * rank_left + a) * in_mode + position % in_mode) * rest];
        double* to = &next[(d * out_mode + position / in_mode) * rank_right * rest];
        for (int64_t b = 0; b < rank_right; ++b, ++weight, to += rest) {
          for (int64_t e = 0; e < rest; ++e) to[e] += *weight * from[e];
        }
      }
    }
  }
  return next;
}

}  // namespace

std::vector<double> reference(const Weights& weights, std::span<const double> x, int64_t rank) {
  require(!weights.device.is_cuda(), "the reference got weights on {}, expected the cpu", to_string(weights.device));
  const Weights slice = weights.sliced(rank);
  const Shape shape = slice.shape();
  require(x.size() % shape.in_features() == 0, "x has {} values, expected rows of {}", x.size(), shape.in_features());

  std::vector<std::vector<double>> cores;
  for (const CoreView& core : slice.cores) {
    copy_core(core, weights.dtype, cores.emplace_back(core.shape.elements()).data(), DType::f64);
  }
  std::vector<double> bias(shape.out_features());
  if (weights.bias != nullptr) convert(weights.bias, weights.dtype, bias.data(), DType::f64, shape.out_features());

  std::vector<double> y;
  for (auto row = x.begin(); row != x.end(); row += shape.in_features()) {
    std::vector<double> state(row, row + shape.in_features());
    int64_t rest = shape.in_features();
    for (size_t k = 0; k < cores.size(); ++k) {
      rest /= shape.cores()[k].in_mode;
      state = apply_core(state, cores[k], shape.cores()[k], rest);
    }
    std::ranges::transform(state, bias, std::back_inserter(y), std::plus{});
  }
  return y;
}

}  // namespace ttfuse
