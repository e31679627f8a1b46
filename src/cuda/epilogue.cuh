// From FP32 sums to y: scale, bias, residual, activation and one rounding.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp_mma.cuh"

namespace ttfuse::cuda {

__device__ inline float activate(Activation activation, float value) {
  if (activation == Activation::relu) return value < 0 ? 0 : value;  // Unlike fmaxf, this keeps a NaN.
  if (activation == Activation::gelu) return 0.5F * value * (1 + erff(value * 0.70710678F));
  return __fdividef(value, 1 + __expf(-value));
}

template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Vector {
  T values[kCount];
};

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

/// y, with each token a row-major matrix.
template <class T>
struct Output {
  T* y;
  const T* bias;
  const T* residual;
  const PackScales* scales;
  int tokens, features, rows, columns;
  int alignment;  ///< Of every row of those matrices, in bytes.
  Activation activation;

  Output(const Job& job, int64_t columns)
      : y(static_cast<T*>(job.call.y)),
        bias(static_cast<const T*>(job.operands.bias)),
        residual(static_cast<const T*>(job.call.residual)),
        scales(job.scales()),
        tokens(job.call.tokens),
        features(job.out_features()),
        rows(features / columns),
        columns(columns),
        alignment(common_alignment(y, bias, residual, columns * sizeof(T))),
        activation(job.call.activation) {}

  /// As the cut sees it: m x n with the left half first, and n x m with the right.
  explicit Output(const Job& job)
      : Output(job, job.plan.factors.first == Side::left ? job.plan.factors.n : job.plan.factors.m) {}

  /// Call this early: the read misses every cache.
  __device__ float load_scale() const { return std::is_same_v<T, __half> && scales != nullptr ? scales->output : 1.0F; }

  __device__ void prefetch_bias(int row, int column) const {
    if (bias != nullptr && row < rows && column < columns) prefetch(bias + row * columns + column);
  }

  /// Whether runs of kCount outputs need nothing but scaling and a store.
  template <int kCount>
  __device__ bool is_bare() const {
    return bias == nullptr && residual == nullptr && activation == Activation::none && is_aligned<kCount>();
  }

  /// Stores kCount adjacent sums, from a column that is a multiple of kCount. Those outside y are dropped.
  template <bool kBare, int kCount>
  __device__ void store(int64_t token, int row, int column, float scale, float (&sums)[kCount]) const {
    if (token >= tokens || row >= rows || column >= columns) return;
    const int feature = row * columns + column;
    const int64_t at = token * features + feature;
    if constexpr (std::is_same_v<T, __half>) {
#pragma unroll
      for (float& sum : sums) sum *= scale;
    }
    if constexpr (kBare) return store_rounded(y + at, sums);

    const int count = is_aligned<kCount>() ? -1 : columns - column;
    if (bias != nullptr) add(sums, bias + feature, count);
    if (residual != nullptr) add(sums, residual + at, count);
    if (activation != Activation::none) {
#pragma unroll
      for (float& sum : sums) sum = activate(activation, sum);
    }
    if (count < 0) return store_rounded(y + at, sums);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count) y[at + i] = T(sums[i]);
    }
  }

 private:
  template <int kCount>
  __device__ bool is_aligned() const {
    // A run longer than 16 bytes could still cross the end of a row.
    return alignment >= alignof(Vector<T, kCount>) && (sizeof(Vector<T, kCount>) <= 16 || columns % kCount == 0);
  }

  /// Adds `count` values one by one, or all as a vector if `count` is negative.
  template <int kCount>
  __device__ static void add(float (&sums)[kCount], const T* from, int count) {
    Vector<T, kCount> vector;
    if (count < 0) {
      vector = *reinterpret_cast<const Vector<T, kCount>*>(from);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) vector.values[i] = i < count ? from[i] : T{};
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += float(vector.values[i]);
  }
};

}  // namespace ttfuse::cuda
