// From FP32 sums to y. Included once for each target.
#if defined(TTFUSE_CPU_EPILOGUE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_EPILOGUE_INL
#undef TTFUSE_CPU_EPILOGUE_INL
#else
#define TTFUSE_CPU_EPILOGUE_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>
#include <utility>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

/// The chance that a standard normal exceeds `x`, which is not negative. Abramowitz and Stegun 7.1.26, good to 1e-7.
HWY_INLINE Vector normal_tail(Vector x) {
  const Vector z = hn::Mul(x, splat(std::numbers::sqrt2_v<float> / 2));
  const Vector t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  Vector series = splat(1.061405429F);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F, 0.0F}) {
    series = hn::MulAdd(series, t, splat(coefficient));
  }
  return hn::Mul(hn::Mul(series, splat(0.5F)), hn::Exp(Floats(), hn::Neg(hn::Mul(z, z))));
}

HWY_INLINE Vector logistic_tail(Vector x) {
  const Vector small = hn::Exp(Floats(), hn::Neg(x));
  return hn::Div(small, hn::Add(small, splat(1)));
}

HWY_INLINE Vector activate(Vector x, Activation activation) {
  const auto is_negative = hn::Lt(x, splat(0));
  if (activation == Activation::relu) return hn::IfThenZeroElse(is_negative, x);
  // Both others weigh x by a symmetric distribution. Working from its tail keeps exp from overflowing.
  const Vector tail = activation == Activation::gelu ? normal_tail(hn::Abs(x)) : logistic_tail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(is_negative, tail, hn::Sub(splat(1), tail)));
}

/// `epilogue` is a copy, because a vector store may alias anything and would force its fields to be read again.
template <class T>
void finish_as(const Epilogue epilogue) {
  const hn::RebindToSigned<Floats> integers;
  Matrix patch = epilogue.sums;
  const int64_t column_stride = patch.column_stride;
  if (patch.columns == epilogue.y_row_stride && patch.row_stride == patch.columns * column_stride)
    patch.columns *= std::exchange(patch.rows, 1);
  const auto offsets = hn::Mul(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(column_stride)));
  const auto* bias = static_cast<const T*>(epilogue.bias);
  const auto* residual = static_cast<const T*>(epilogue.residual);
  auto* y = static_cast<T*>(epilogue.y);
  const int64_t whole = patch.columns / kLanes * kLanes;
  const bool is_plain = column_stride == 1 && residual == nullptr && epilogue.activation == Activation::none;

  for (int64_t token = 0; token < epilogue.tokens; ++token) {
    for (int64_t row = 0; row < patch.rows; ++row) {
      const float* sums =
          static_cast<const float*>(patch.data) + token * epilogue.sums_token_stride + row * patch.row_stride;
      const int64_t in_token = row * epilogue.y_row_stride;
      const int64_t start = token * epilogue.y_token_stride + in_token;
      int64_t at = 0;
      // At a low rank, the general loop's branches take a fifth of a call.
      for (; is_plain && at < whole; at += kLanes) {
        const Vector sum = load(sums + at, kLanes);
        store(bias == nullptr ? sum : hn::Add(sum, load(bias + in_token + at, kLanes)), y + start + at, kLanes);
      }
      for (; at < patch.columns; at += kLanes) {
        const int64_t left = std::min(patch.columns - at, kLanes);
        Vector value = column_stride == 1 ? load(sums + at, left)
                                          : hn::GatherIndexN(Floats(), sums + at * column_stride, offsets, left);
        if (bias != nullptr) value = hn::Add(value, load(bias + in_token + at, left));
        if (residual != nullptr) value = hn::Add(value, load(residual + start + at, left));
        if (epilogue.activation != Activation::none) value = activate(value, epilogue.activation);
        store(value, y + start + at, left);
      }
    }
  }
}

inline void finish(const Epilogue& epilogue) {
  if (epilogue.dtype == DType::f32) finish_as<float>(epilogue);
  if (epilogue.dtype == DType::f16) finish_as<hwy::float16_t>(epilogue);
  if (epilogue.dtype == DType::bf16) finish_as<hwy::bfloat16_t>(epilogue);
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
