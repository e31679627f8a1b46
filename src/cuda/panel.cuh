// A warp's product of two row-major matrices, read straight from memory 16 bytes a lane. Those are not where
// mma.sync expects them along the contracted axis, but both operands are shuffled alike, so the sum is right.
#pragma once

#include "cuda/warp_mma.cuh"
#include "plan/gpu_tiles.hpp"

namespace ttfuse::cuda {

/// 16 bytes, or zeros. As a predicated load it leaves no branch between it and the next.
__device__ inline uint4 load_or_zero(const void* address, bool is_valid) {
  uint4 values{};
  asm("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];}"
      : "+r"(values.x), "+r"(values.y), "+r"(values.z), "+r"(values.w)
      : "l"(address), "r"(int{is_valid}));
  return values;
}

/// The sums for 16 kTiles rows of A and kPanel rows of B.
template <class T, int kTiles>
struct Panel {
  static constexpr int kLaneValues = 16 / sizeof(T);
  /// The values of the contracted axis in one step.
  static constexpr int kDepth = 4 * kLaneValues;

  struct Step {
    uint4 a[2 * kTiles], b[4];
  };

  float sums[kTiles][4][4] = {};

  /// What this lane reads of a step. B's rows are dealt so that a lane's sums adjoin.
  __device__ static int a_row(int i) { return 8 * i + lane_index() / 4; }
  __device__ static int b_row(int i) { return lane_index() / 8 * 8 + 2 * i + lane_index() / 4 % 2; }
  __device__ static int lane_depth() { return lane_index() % 4 * kLaneValues; }

  __device__ void add(const Step& step) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 top = step.a[2 * tile], bottom = step.a[2 * tile + 1];
        warp_mma<T>(sums[tile][i], {top.x, bottom.x, top.y, bottom.y}, step.b[i].x, step.b[i].y);
        warp_mma<T>(sums[tile][i], {top.z, bottom.z, top.w, bottom.w}, step.b[i].z, step.b[i].w);
      }
    }
  }

  /// Calls `use(row of A, first row of B, 8 sums)` for each of this lane's runs.
  template <class Use>
  __device__ void for_each_run(Use use) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      float run[8];
#pragma unroll
      for (int e = 0; e < 8; ++e) run[e] = sums[i / 2][e / 2][i % 2 * 2 + e % 2];
      use(a_row(i), lane_index() % 4 * 8, run);
    }
  }
};

}  // namespace ttfuse::cuda
