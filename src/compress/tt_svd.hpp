#pragma once

#include "compress/train.hpp"

namespace ttfuse::compress {

struct Goal {
  double error = 0;      ///< Relative. Bonds are as small as it allows.
  bool binding = false;  ///< Whether to give up if the limits below do not reach it.
  /// Lets each bond lose all that is still allowed, and not an equal share. That suits a train under noise, most of
  /// which goes at the first bond.
  bool greedy = false;
  int64_t max_rank = kMaxBond;
  int64_t max_parameters = std::numeric_limits<int64_t>::max();
};

// Both give the sorted canonical gauge: all cores but the last have orthonormal columns, and the indices of each bond
// are its singular directions, largest first. Absent if the goal cannot be met.

/// `entries` are W's, interleaved.
std::optional<Train> tt_svd(const Matrix& entries, const Modes& modes, const Goal& goal);
/// `lost`, if given, gets the share of the energy that is dropped.
std::optional<Train> rounded(Train train, const Goal& goal = {}, double* lost = nullptr);

}  // namespace ttfuse::compress
