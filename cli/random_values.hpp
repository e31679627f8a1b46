#pragma once

#include "ttfuse/layer_file.hpp"

namespace ttfuse::cli {

/// Values of mean 0, the same on every run.
std::vector<std::byte> random_values(int64_t count, DType dtype, double deviation, unsigned seed);

/// Cores that keep the variance of their input at full rank.
OwnedWeights random_weights(const LayerSpec& spec);

}  // namespace ttfuse::cli
