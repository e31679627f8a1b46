// The kron kernel's products and copies on every other chip from Ampere on, and for FP32 on all of them.
#pragma once

#include "cuda/barrier.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

/// Each warp of the group takes 16 of its 64 rows, which leaves the sums where wgmma would.
template <class T, int kTokens, int kJ, int kN, int kIntermediates, bool kIsLeftFirst>
class MmaSync {
  using X = XTile<T, kTokens, kJ, kIsLeftFirst>;

 public:
  using Element = T;
  using First = T;
  using Second = T;
  static constexpr Tile kTile{kTokens, kJ, kN, kIntermediates};
  static constexpr bool kLeftFirst = kIsLeftFirst;
  static constexpr int kMaxGroups = max_warpgroups(kTile, false);
  static constexpr int kCopyArrivals = 32;
  /// Every lane reads a stage itself, so every lane orders its own reads before the next copy.
  static constexpr int kReleasingLanes = 32;

  __device__ static void give_registers() {}
  __device__ static void take_registers() {}
  __device__ static void fence_barriers() {}
  __device__ static void fence_x() {}

  /// The warp copies 16 bytes a lane.
  __device__ static void copy_term(Barrier filled, Transfer first, Transfer second) {
    for (const Transfer& part : {first, second}) {
#pragma unroll 8
      for (uint32_t at = lane_index() * 16; at < part.bytes; at += 32 * 16)
        copy_async<16>(part.to + at, part.from + at);
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled.address) : "memory");
  }
  __device__ static void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

  __device__ MmaSync(int padded_k, int padded_j)
      : first_row_bytes_(padded_k * sizeof(T)), second_row_bytes_(padded_j * sizeof(T)) {}

  template <int kSteps>
  __device__ void first(float (&t)[kTokens * kJ / 2], uint32_t f, uint32_t x) const {
    const int lane = lane_index();
    f += (threadIdx.x / 32 % 4 * 16 + lane / 8 % 2 * 8) * first_row_bytes_ + lane / 16 * kBrickBytes +
         lane % 8 * kBrickRowBytes;
    // FP32 takes x's columns in the order 0 4 1 5 2 6 3 7, which leaves the sums in the order of an operand.
    const int column = sizeof(T) == 4 ? lane % 8 / 2 + lane % 2 * 4 : lane % 8;
    const uint32_t own =
        kLeftFirst ? X::swizzled(lane % 16, lane / 16) : X::swizzled(lane / 16 * 8 + column, lane / 8 % 2);
    const uint32_t strip_bytes = X::strip_bytes(first_row_bytes_ / sizeof(T));
    clear(t);
#pragma unroll 2
    for (unsigned step = 0; step < first_row_bytes_ / 32; ++step) {
      const uint4 a = load_bricks(f + step * 2 * kBrickBytes);
#pragma unroll
      for (int pair = 0; pair < kTokens * kJ / 16; ++pair) {
        const unsigned along_strip = kLeftFirst ? pair : step;
        const unsigned down_strip = kLeftFirst ? step : pair;
        const uint32_t at =
            x + along_strip / 4 * strip_bytes + down_strip * 16 * kStripBytes + (own ^ along_strip % 4 * 32);
        multiply_pair(t + 8 * pair, a, load_bricks<kLeftFirst>(at));
      }
    }
  }

  __device__ void second(float (&y)[kTokens][kN / 2], const float (&t)[kTokens * kJ / 2], uint32_t s,
                         bool accumulate) const {
    constexpr int kStepColumns = 32 / sizeof(T);
    if (!accumulate) clear(y);
    s += lane_index() / 16 * 8 * second_row_bytes_ + lane_index() % 16 * kBrickRowBytes;
#pragma unroll
    for (int step = 0; step < kJ / kStepColumns; ++step) {
#pragma unroll
      for (int pair = 0; pair < kN / 16; ++pair) {
        const uint4 b = load_bricks(s + 16 * pair * second_row_bytes_ + 2 * step * kBrickBytes);
#pragma unroll
        for (int g = 0; g < kTokens; ++g)
          multiply_pair(y[g] + 8 * pair, as_operand(t + (g * kJ + step * kStepColumns) / 2), b);
      }
    }
  }

  template <int kPending, class... Arrays>
  __device__ static void wait(Arrays&...) {}

 private:
  __device__ static uint4 as_operand(const float* v) {
    if constexpr (sizeof(T) == 2) {
      return {pack_pair<T>(v[0], v[1]), pack_pair<T>(v[2], v[3]), pack_pair<T>(v[4], v[5]), pack_pair<T>(v[6], v[7])};
    } else {
      return {__float_as_uint(v[0]), __float_as_uint(v[2]), __float_as_uint(v[1]), __float_as_uint(v[3])};
    }
  }

  __device__ static void multiply_pair(float* d, uint4 a, uint4 b) {
    warp_mma<T>(d, a, b.x, b.y);
    warp_mma<T>(d + 4, a, b.z, b.w);
  }

  template <class Sums>
  __device__ static void clear(Sums& sums) {
#pragma unroll
    for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i) reinterpret_cast<float*>(&sums)[i] = 0;
  }

  uint32_t first_row_bytes_, second_row_bytes_;
};

}  // namespace ttfuse::cuda
