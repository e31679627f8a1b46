#pragma once

#include "ttfuse/weights.hpp"

namespace ttfuse::formats {

/// |W' - W| / |W| in the Frobenius norm, for two host layers of one shape at `rank`. It forms neither matrix, and is
/// good to about 1e-7.
double relative_distance(const Weights& changed, const Weights& original, int64_t rank);

}  // namespace ttfuse::formats
