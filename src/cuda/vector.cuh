// A few adjacent values, moved and rounded together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace ttfuse::cuda {

template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Vector {
  T values[kCount];
};

template <int kCount>
__device__ Vector<float, kCount> operator+(Vector<float, kCount> a, const Vector<float, kCount>& b) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) a.values[i] += b.values[i];
  return a;
}

template <class T>
__device__ uint32_t pack_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class T, int kCount>
__device__ void store_rounded(T* to, const float (&values)[kCount]) {
  if constexpr (sizeof(T) == 2 && kCount > 1) {
    Vector<uint32_t, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs.values[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<decltype(pairs)*>(to) = pairs;
  } else {
    Vector<T, kCount> rounded;
#pragma unroll
    for (int i = 0; i < kCount; ++i) rounded.values[i] = T(values[i]);
    *reinterpret_cast<decltype(rounded)*>(to) = rounded;
  }
}

/// The sums of the values of T that two runs hold. A run is a T, a uint32_t or a uint4.
template <class T, class Run>
__device__ Run add_packed(Run a, Run b) {
  if constexpr (std::is_same_v<Run, uint4>) {
    return {add_packed<T>(a.x, b.x), add_packed<T>(a.y, b.y), add_packed<T>(a.z, b.z), add_packed<T>(a.w, b.w)};
  } else {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    using Values = std::conditional_t<sizeof(Run) == sizeof(T), T, Pair>;
    const Values sum = reinterpret_cast<const Values&>(a) + reinterpret_cast<const Values&>(b);
    return reinterpret_cast<const Run&>(sum);
  }
}

}  // namespace ttfuse::cuda
