// One warp's matrix product. Every type steps over 32 bytes of the contracted axis, with the same registers.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "cuda/shared_memory.cuh"
#include "cuda/vector.cuh"

namespace ttfuse::cuda {

/// Reads four bricks. Lane l gives the address of row l % 8 of brick l / 8.
template <bool kTranspose = false>
__device__ uint4 load_bricks(uint32_t row_address) {
  using Load = std::conditional_t<kTranspose, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  uint4 bricks;
  Load::copy(shared_at<cute::uint128_t>(row_address), bricks.x, bricks.y, bricks.z, bricks.w);
  return bricks;
}

template <class Atom>
__device__ void apply_atom(float* d, uint4 a, uint32_t b0, uint32_t b1) {
  Atom::fma(d[0], d[1], d[2], d[3], a.x, a.y, a.z, a.w, b0, b1, d[0], d[1], d[2], d[3]);
}

/// d (16 x 8) += a b^T.
template <class T>
__device__ void warp_mma(float* d, uint4 a, uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    apply_atom<cute::SM80_16x8x16_F32F16F16F32_TN>(d, a, b0, b1);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    apply_atom<cute::SM80_16x8x16_F32BF16BF16F32_TN>(d, a, b0, b1);
  } else {
    // FP32 keeps its precision as a sum of two TF32 values, in three products.
    using Atom = cute::SM80_16x8x8_F32TF32TF32F32_TN;
    const auto high = [](uint32_t bits) { return bits & 0xffffe000; };
    const auto low = [&](uint32_t bits) {
      return __float_as_uint(__uint_as_float(bits) - __uint_as_float(high(bits)));
    };
    const uint4 a_high{high(a.x), high(a.y), high(a.z), high(a.w)};
    // Tensor cores round sums toward zero, a bias that would grow with the length of the sum. So add outside them.
    float step[4] = {};
    apply_atom<Atom>(step, {low(a.x), low(a.y), low(a.z), low(a.w)}, high(b0), high(b1));
    apply_atom<Atom>(step, a_high, low(b0), low(b1));
    apply_atom<Atom>(step, a_high, high(b0), high(b1));
#pragma unroll
    for (int i = 0; i < 4; ++i) d[i] += step[i];
  }
}

}  // namespace ttfuse::cuda
