// The truncated SVD of one matrix. An energy is a sum of squares.
#pragma once

#include "compress/matrix.hpp"

namespace ttfuse::compress {

struct Truncation {
  int64_t max_rank;
  double budget = 0;     ///< The rank is the lowest that loses no more energy than this. At 0 it is max_rank.
  bool binding = false;  ///< Whether to give up, if max_rank loses more.
};

struct Subspace {
  Matrix basis;                  ///< Leading left singular vectors, as columns.
  std::vector<double> energies;  ///< Their squared singular values.
  double lost;                   ///< The energy outside them.
};

std::optional<Subspace> truncate(const View& matrix, const Truncation& truncation);

}  // namespace ttfuse::compress
