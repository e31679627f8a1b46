#pragma once

#include <hwy/base.h>

#include <utility>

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
  std::array sizes{core.shape.rank_left, core.shape.out_mode, core.shape.in_mode, core.shape.rank_right};
  // The trailing axes that lie contiguously make one run, which for most cores is all of it.
  int64_t run = 1;
  for (int axis = 3; axis >= 0 && (sizes[axis] == 1 || core.strides[axis] == run); --axis) {
    run *= std::exchange(sizes[axis], 1);
  }
  const auto [left_stride, out_stride, in_stride, right_stride] = core.strides;
  auto* next = static_cast<std::byte*>(to);
  for (int64_t a = 0; a < sizes[0]; ++a) {
    for (int64_t out = 0; out < sizes[1]; ++out) {
      for (int64_t in = 0; in < sizes[2]; ++in) {
        for (int64_t b = 0; b < sizes[3]; ++b, next += run * size_of(to_dtype)) {
          const int64_t at = a * left_stride + out * out_stride + in * in_stride + b * right_stride;
          convert(static_cast<const std::byte*>(core.data) + at * size_of(dtype), dtype, next, to_dtype, run);
        }
      }
    }
  }
}

}  // namespace ttfuse
