// The 8-bit operands of the fused kernel.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

namespace ttfuse::cuda {

template <class Code>
inline constexpr bool kIsInteger = std::is_same_v<Code, int8_t>;

/// What tensor cores add products of that type in. An integer sum is signed, in the register type that CuTe uses.
template <class Operand>
using SumOf = std::conditional_t<kIsInteger<Operand>, uint32_t, float>;

__device__ inline float real_of(float sum) { return sum; }
__device__ inline float real_of(uint32_t sum) { return static_cast<float>(static_cast<int32_t>(sum)); }

/// Byte kByte of each word.
template <int kByte>
__device__ uint32_t gather_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  constexpr uint32_t kPair = 0x40 + 0x11 * kByte;
  return __byte_perm(__byte_perm(a, b, kPair), __byte_perm(c, d, kPair), 0x5410);
}

/// The codes of four values times `scale`, to nearest even. For INT8 those products must be in range.
template <class Code>
__device__ uint32_t encode_four(float a, float b, float c, float d, float scale = 1) {
  if constexpr (kIsInteger<Code>) {
    // Adding 1.5 x 2^23 leaves the integer in the lowest bits, at a quarter of the cost of a conversion.
    const auto rounded = [&](float value) { return __float_as_uint(fmaf(value, scale, 0x1.8p23F)); };
    return gather_bytes<0>(rounded(a), rounded(b), rounded(c), rounded(d));
  } else {
    return __nv_fp8x4_e4m3(float4{a * scale, b * scale, c * scale, d * scale}).__x;
  }
}

/// A thread's sums are columns 2 q, 2 q + 1, 2 q + 8 and 2 q + 9 of every 16, where an 8-bit operand has 4 q to 4 q
/// + 3. So S keeps its columns in that order, and T needs no shuffle. This is the column at a place.
constexpr unsigned column_at(unsigned place) { return (place & ~14U) | (place & 12U) >> 1 | (place & 2U) << 2; }

}  // namespace ttfuse::cuda
