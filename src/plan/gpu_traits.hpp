#pragma once

#include <array>
#include <cstddef>

namespace ttfuse {

inline constexpr int kMaxSplit = 8;
inline constexpr double kH100MmaSyncRate = 1300;

/// What the planner knows of a GPU. The defaults describe an H100 SXM.
struct GpuTraits {
  int sm_count = 132;
  size_t smem_bytes = 232448;  ///< The most that a block may have.
  double clock_mhz = 1755;
  double memory_bytes_per_us = 2.9e6;
  double mma_sync_rate = kH100MmaSyncRate;  ///< 16-bit multiply-adds a cycle on one SM.
  bool has_wgmma = true;
  bool has_library_gemm = true;
  bool has_native_fp4 = false;
  /// At [n], the SMs that clusters of n blocks can fill. 0 where the chip has no clusters.
  std::array<int, kMaxSplit + 1> sms_in_clusters{0, 132, 132, 0, 128, 0, 0, 0, 120};
};

}  // namespace ttfuse
