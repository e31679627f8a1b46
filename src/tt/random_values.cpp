#include "tt/random_values.hpp"

#include <random>

namespace ttfuse {

std::vector<std::byte> random_values(int64_t count, DType dtype, double deviation, unsigned seed) {
  std::vector<double> drawn(std::min(count, kRandomPeriod));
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

}  // namespace ttfuse
