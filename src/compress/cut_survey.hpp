// A bond's rank depends only on where it cuts W, not on the other modes. So each cut is examined once, on a sample.
#pragma once

#include "compress/matrix.hpp"

namespace ttfuse::compress {

struct SurveyedCut {
  int64_t out, in;  ///< The products of the modes on its left.
  /// The size of two cores at the cut's effective rank, relative to dense. It is 1 for random values.
  double spread = 1;
  std::vector<double> energies = {};  ///< The sample's squared singular values.
  bool has_every_row = false;

  /// The bond that leaves this relative error, if the sample is large enough to show it.
  [[nodiscard]] std::optional<int64_t> rank_for(double error) const;
};

/// Every cut, ordered by `out` and then `in`. The two ends of a train are no cuts.
std::vector<SurveyedCut> survey_cuts(const Matrix& weight);

}  // namespace ttfuse::compress
