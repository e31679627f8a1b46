// Chooses the packs that a prepared layer keeps.
#pragma once

#include <vector>

#include "plan/planner.hpp"

namespace ttfuse {

struct Residency {
  std::vector<ResidentPack> packs;
  /// For device-side ranks: the highest rank's pack of each set that serves every rank, and beside it that set's table.
  std::vector<ResidentPack> table_heads;
  std::vector<RankTable> tables;
};

struct ResidencyRequest {
  std::span<const int64_t> declared;
  size_t begin, limit;  ///< The offsets between which packs may lie.
  /// Every allowed rank is wanted, not only the powers of two.
  bool for_device_ranks = false;
};

/// The full rank is served first, then the declared ranks or, with none declared, the powers of two. Throws if a device
/// needs rank tables and none fits. The rank and tokens of `layer` are ignored.
Residency choose_residency(const CostModel& model, const Problem& layer, const ResidencyRequest& request);

}  // namespace ttfuse
