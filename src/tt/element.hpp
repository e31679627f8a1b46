#pragma once

#include <hwy/base.h>

#include "ttfuse/weights.hpp"

namespace ttfuse {

/// Calls `visit` with a zero of the host type that stands for `dtype`.
template <class Visit>
decltype(auto) with_element_type(DType dtype, Visit&& visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f16) return visit(hwy::float16_t{});
  if (dtype == DType::bf16) return visit(hwy::bfloat16_t{});
  return visit(double{});
}

/// Writes a host core, whatever its strides, as contiguous values of `to_dtype`.
inline void copy_core(const CoreView& core, DType dtype, void* to, DType to_dtype) {
  const auto [rank_left, out_mode, in_mode, rank_right] = core.shape;
  const auto [left_stride, out_stride, in_stride, right_stride] = core.strides;
  const int64_t run = right_stride == 1 ? rank_right : 1;
  auto* next = static_cast<std::byte*>(to);
  for (int64_t a = 0; a < rank_left; ++a) {
    for (int64_t position = 0; position < out_mode * in_mode; ++position) {
      for (int64_t b = 0; b < rank_right; b += run, next += run * size_of(to_dtype)) {
        const int64_t at =
            a * left_stride + position / in_mode * out_stride + position % in_mode * in_stride + b * right_stride;
        convert(static_cast<const std::byte*>(core.data) + at * size_of(dtype), dtype, next, to_dtype, run);
      }
    }
  }
}

}  // namespace ttfuse
