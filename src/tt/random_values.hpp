// Data to measure with.
#pragma once

#include <cmath>
#include <vector>

#include "ttfuse/shape.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// Drawing a whole dense matrix would take longer than timing it, so values repeat. This is a prime, so rows differ.
inline constexpr int64_t kRandomPeriod = 65521;

/// Normal values of mean 0, the same on every run.
std::vector<std::byte> random_values(int64_t count, DType dtype, double deviation, unsigned seed);

/// Of a core that keeps the variance of its input at full rank.
inline double neutral_deviation(const CoreShape& core) { return 1 / std::sqrt(core.rank_left * core.in_mode); }

}  // namespace ttfuse
