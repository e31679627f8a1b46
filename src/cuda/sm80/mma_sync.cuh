// The kron kernel's products and copies on every other chip from Ampere on.
#pragma once

#include "cuda/barrier.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

/// A warp copies a factor 16 bytes a lane.
struct WarpCopy {
  static constexpr int kArrivals = 32;

  __device__ static void fence() {}

  __device__ static void start(uint32_t to, const char* from, uint32_t bytes, Barrier) {
#pragma unroll 4
    for (uint32_t at = lane_index() * 16; at < bytes; at += 32 * 16) copy_async<16>(to + at, from + at);
  }

  __device__ static void announce(uint32_t, Barrier barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier.address) : "memory");
  }
};

/// Each warp of the group takes 16 of its 64 rows, which leaves the sums where wgmma would.
template <class T, int kTokens, int kJ, int kN>
class MmaSync {
  using X = XTile<T, kTokens, kJ>;

 public:
  using Element = T;
  using Copy = WarpCopy;
  static constexpr Tile kTile{kTokens, kJ, kN};

  __device__ MmaSync(const Input& input, int padded_j) : input_(input), padded_j_(padded_j) {}

  __device__ void first(float (&t)[kTokens * kJ / 2], uint32_t f, uint32_t x) const {
    const int lane = lane_index();
    const uint32_t row = f + (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * input_.padded_k * kBrickRowBytes +
                         lane / 16 * kBrickBytes + lane % 8 * kBrickRowBytes;
    X::multiply(input_, t, row, x);
  }

  __device__ void second(float (&y)[kTokens][kN / 2], uint32_t (&t)[kTokens * kJ / 4], uint32_t s,
                         bool accumulate) const {
    if (!accumulate) clear(y);
    const int lane = lane_index();
    const int brick_row_bytes = padded_j_ * kBrickRowBytes;
    const uint32_t row = s + lane / 16 * brick_row_bytes + lane % 16 * kBrickRowBytes;
#pragma unroll
    for (int step = 0; step < kJ / 16; ++step) {
#pragma unroll
      for (int pair = 0; pair < kN / 16; ++pair) {
        const uint4 b = load_bricks(row + 2 * pair * brick_row_bytes + 2 * step * kBrickBytes);
#pragma unroll
        for (int g = 0; g < kTokens; ++g) {
          const uint32_t* a = t + g * kJ / 4 + step * 4;
          warp_mma_pair<T>(y[g] + 8 * pair, {a[0], a[1], a[2], a[3]}, b);
        }
      }
    }
  }

  template <int kPending, class... Arrays>
  __device__ static void wait(Arrays&...) {}

 private:
  const Input& input_;
  int padded_j_;
};

}  // namespace ttfuse::cuda
