// From FP32 sums to y: bias, residual, activation and one rounding.
#pragma once

#include <numeric>

#include "cuda/launch.cuh"
#include "cuda/warp_mma.cuh"

namespace ttfuse::cuda {

/// By Abramowitz and Stegun's 7.1.26, which is within 1.5e-7 of erf.
__device__ inline float gelu(float value) {
  const float t = __fdividef(1, 1 + 0.23164189F * fabsf(value));
  const float series =
      t * (0.127414796F + t * (-0.142248368F + t * (0.71070687F + t * (-0.72657601F + t * 0.53070271F))));
  const float tail = series * __expf(-0.5F * value * value);
  return value * (value < 0 ? tail : 1 - tail);
}

template <class T, int kCount>
__device__ void activate(Activation activation, T (&values)[kCount]) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (T& value : values) value = T(function(float(value)));
  };
  if (activation == Activation::none) [[likely]]
    return;
  // Unlike fmaxf, this keeps a NaN.
  if (activation == Activation::relu) return apply([](float value) { return value < 0 ? 0 : value; });
  if (activation == Activation::gelu) return apply([](float value) { return gelu(value); });
  apply([](float value) { return __fdividef(value, 1 + __expf(-value)); });
}

/// The same for many runs of T, in short code: the runs move through the front of the array.
template <class T, class Run, int kCount>
__device__ void activate_in_turn(Activation activation, Run (&runs)[kCount]) {
  if (activation == Activation::none) [[likely]]
    return;
  constexpr int kAtOnce = std::gcd(kCount, int{8 / sizeof(Run)});
#pragma unroll 1
  for (int done = 0; done < kCount; done += kAtOnce) {
    Run front[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) front[i] = runs[i];
    T values[sizeof(front) / sizeof(T)];
    memcpy(values, front, sizeof(front));
    activate(activation, values);
    memcpy(front, values, sizeof(front));
#pragma unroll
    for (int i = 0; i < kCount; ++i) runs[i] = i + kAtOnce < kCount ? runs[i + kAtOnce] : front[i + kAtOnce - kCount];
  }
}

/// y, with each token a row-major matrix.
template <class T>
struct Output {
  T* y;
  const T* bias;
  const T* residual;
  int tokens, features, rows, columns;
  int alignment;  ///< Of every row of those matrices, in bytes.
  Activation activation;

  Output(const Job& job, int64_t columns)
      : y(static_cast<T*>(job.call.y)),
        bias(static_cast<const T*>(job.operands.bias)),
        residual(static_cast<const T*>(job.call.residual)),
        tokens(job.call.tokens),
        features(job.out_features()),
        rows(features / columns),
        columns(columns),
        alignment(common_alignment(y, bias, residual, columns * sizeof(T))),
        activation(job.call.activation) {}

  /// As the cut sees it: m x n with the left half first, and n x m with the right.
  explicit Output(const Job& job)
      : Output(job, job.plan.factors.first == Side::left ? job.plan.factors.n : job.plan.factors.m) {}

  __device__ void prefetch_bias(int row, int column) const {
    if (bias != nullptr && row < rows && column < columns) prefetch(bias + row * columns + column);
  }

  /// The place in y of an aligned run, and what is added to it. A kernel can find it while it waits for other loads.
  template <int kRun>
  struct Slot {
    T* to;  ///< Null outside y.
    Vector<T, kRun> bias, residual;
  };

  template <int kRun>
  __device__ Slot<kRun> slot(uint32_t token, int row, int column) const {
    using Run = Vector<T, kRun>;
    if (token >= tokens || row >= rows || column >= columns) return {};
    const uint32_t feature = row * columns + column;
    const uint64_t at = uint64_t{token} * static_cast<uint32_t>(features) + feature;
    return {y + at, bias != nullptr ? *reinterpret_cast<const Run*>(bias + feature) : Run{},
            residual != nullptr ? *reinterpret_cast<const Run*>(residual + at) : Run{}};
  }

  template <int kRun, int kSlots>
  __device__ void store(const Slot<kRun> (&slots)[kSlots], float scale,
                        const Vector<float, kRun * kSlots>& sums) const {
    float values[kSlots][kRun];
#pragma unroll
    for (int i = 0; i < kRun * kSlots; ++i) {
      const Slot<kRun>& slot = slots[i / kRun];
      values[i / kRun][i % kRun] =
          scale * sums.values[i] + (float(slot.bias.values[i % kRun]) + float(slot.residual.values[i % kRun]));
    }
    activate(activation, reinterpret_cast<float (&)[kRun * kSlots]>(values));
#pragma unroll
    for (int i = 0; i < kSlots; ++i) {
      if (slots[i].to != nullptr) store_rounded(slots[i].to, values[i]);
    }
  }

  /// Whether runs of kCount outputs need nothing but a store.
  template <int kCount>
  __device__ bool is_bare() const {
    return bias == nullptr && residual == nullptr && activation == Activation::none && is_aligned<kCount>();
  }

  /// Stores kCount adjacent scaled sums, from a column that is a multiple of kCount. Those outside y are dropped.
  template <bool kBare, int kCount>
  __device__ void store_run(int64_t token, int row, int column, float (&sums)[kCount]) const {
    if (token >= tokens || row >= rows || column >= columns) return;
    const int feature = row * columns + column;
    const int64_t at = token * features + feature;
    if constexpr (kBare) return store_rounded(y + at, sums);

    const int count = is_aligned<kCount>() ? -1 : columns - column;
    if (bias != nullptr) add(sums, bias + feature, count);
    if (residual != nullptr) add(sums, residual + at, count);
    activate(activation, sums);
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
