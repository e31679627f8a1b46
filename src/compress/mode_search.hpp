#pragma once

#include <span>

#include "compress/train.hpp"

namespace ttfuse::compress {

/// Plain low rank: all the outputs in the first core, and all the inputs in the second.
inline Modes low_rank_modes(const Matrix& weight) { return {{1, weight.cols()}, {weight.rows(), 1}}; }

/// The few modes worth decomposing, the most promising first: the smallest train for each of `errors`, the cut with
/// the most structure, and always plain low rank.
std::vector<Modes> candidate_modes(const Matrix& weight, std::span<const double> errors);

}  // namespace ttfuse::compress
