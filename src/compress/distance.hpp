#pragma once

#include <span>
#include <vector>

#include "ttfuse/weights.hpp"

namespace ttfuse::compress {

/// |W' - W| / |W| in the Frobenius norm at each of `ranks`, for two host layers of one shape. It forms neither matrix,
/// and is good to about 1e-7 plus 1e-5 of itself.
std::vector<double> relative_distances(const Weights& changed, const Weights& original, std::span<const int64_t> ranks);

}  // namespace ttfuse::compress
