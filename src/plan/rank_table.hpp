#pragma once

#include <array>
#include <cstdint>

#include "ttfuse/shape.hpp"

namespace ttfuse {

/// Packs start at multiples of this, in the resident bytes and in the workspace.
inline constexpr size_t kPackAlignment = 256;

/// Which pack serves each rank, for a kernel that learns its rank on the device. The packs differ only in their terms.
/// It is passed among the kernel's arguments, which are closer than device memory.
struct RankTable {
  struct Entry {
    uint32_t offset : 22;  ///< In units of kPackAlignment. 0 for a rank that is not allowed: the cores lie there.
    uint32_t terms : 10;   ///< That the pack holds.
  };
  static constexpr size_t kMaxOffset = kPackAlignment << 22U;

  int full_rank = 0;
  /// Entry 0 is a pack that a kernel can run in place of a rank that is not allowed.
  std::array<Entry, kMaxDeviceRank + 1> entries{};
};

}  // namespace ttfuse
