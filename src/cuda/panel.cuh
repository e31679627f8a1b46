// A warp's product of two row-major matrices, read straight from memory 16 bytes a lane. The lanes' bytes are not
// where mma.sync expects them along the contracted axis, but both operands are shuffled alike, so the sum is right.
#pragma once

#include "cuda/warp_mma.cuh"
#include "plan/gpu_tiles.hpp"

namespace ttfuse::cuda {

/// The first `count` values of 16 bytes, with zeros after them.
template <class T>
__device__ uint4 keep_first(uint4 values, int count) {
  const auto keep = [bytes = count * static_cast<int>(sizeof(T))](uint32_t word, int at) {
    return bytes >= at + 4 ? word : bytes > at ? word & 0xffff : 0;
  };
  return {keep(values.x, 0), keep(values.y, 4), keep(values.z, 8), keep(values.w, 12)};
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

  /// `a_at(row, depth)` and `b_at(row, depth)` return 16 bytes. B's rows are dealt so that a lane's sums adjoin.
  template <class AAt, class BAt>
  __device__ static Step load(int depth, AAt a_at, BAt b_at) {
    const int row = lane_index() / 4;
    const int at = depth + lane_index() % 4 * kLaneValues;
    Step step;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) step.a[i] = a_at(8 * i + row, at);
#pragma unroll
    for (int i = 0; i < 4; ++i) step.b[i] = b_at(row / 2 * 8 + 2 * i + row % 2, at);
    return step;
  }

  /// Zeroes a step from `count` values on: a pack may hold more terms than the active rank uses.
  __device__ static void drop_past(Step& step, int count) {
    const int own = count - lane_index() % 4 * kLaneValues;
#pragma unroll
    for (uint4& values : step.a) values = keep_first<T>(values, own);
#pragma unroll
    for (uint4& values : step.b) values = keep_first<T>(values, own);
  }

  __device__ void add(const Step& step) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const uint4 top = step.a[2 * tile], bottom = step.a[2 * tile + 1];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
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
      use(8 * i + lane_index() / 4, lane_index() % 4 * 8, run);
    }
  }
};

template <class T>
__device__ uint4 load_vector(const T* address) {
  return __ldg(reinterpret_cast<const uint4*>(address));
}

}  // namespace ttfuse::cuda
