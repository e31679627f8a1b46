#include "random_values.hpp"

#include <cmath>
#include <random>

namespace ttfuse::cli {

std::vector<std::byte> random_values(int64_t count, DType dtype, double deviation, unsigned seed) {
  // Drawing a whole dense matrix would take longer than timing it. The period is a prime, so rows still differ.
  constexpr int64_t kPeriod = 65521;
  std::vector<double> drawn(std::min(count, kPeriod));
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal(0, deviation);
  std::ranges::generate(drawn, [&] { return normal(generator); });

  std::vector<std::byte> values(count * size_of(dtype));
  convert(drawn.data(), DType::f64, values.data(), dtype, std::ssize(drawn));
  const size_t period_bytes = drawn.size() * size_of(dtype);
  for (size_t at = period_bytes; at < values.size(); at += period_bytes) {
    std::copy_n(values.data(), std::min(period_bytes, values.size() - at), &values[at]);
  }
  return values;
}

OwnedWeights random_weights(const LayerSpec& spec) {
  return {spec, [&](std::optional<size_t> k) {
            if (!k) return random_values(spec.shape.out_features(), spec.core_dtype, 1, kMaxCores);
            const CoreShape& core = spec.shape.cores()[*k];
            return random_values(core.elements(), spec.core_dtype, 1 / std::sqrt(core.rank_left * core.in_mode), *k);
          }};
}

}  // namespace ttfuse::cli
