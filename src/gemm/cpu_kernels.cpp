#include "gemm/cpu_kernels.hpp"

#include <hwy/cache_control.h>

#include "cpu/targets.hpp"
#include "formats/block.hpp"

#define HWY_TARGET_INCLUDE "gemm/cpu_kernels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "gemm/cpu_codes-inl.hpp"
#include "gemm/cpu_operands-inl.hpp"

namespace ttfuse::cpu::HWY_NAMESPACE {

static CodeKernels code_kernels() {
  return {hwy::TargetName(HWY_TARGET),
          &largest_value,
          &encode_matrix,
          &decode_matrix,
          &to_rows,
          &to_strips,
          &add_dots,
          &store_scaled};
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace ttfuse::cpu {

CodeKernels code_kernels(std::string_view target) {
#define TTFUSE_RETURN_KERNELS(TARGET, NAMESPACE) \
  if (target == hwy::TargetName(TARGET)) return NAMESPACE::code_kernels();
  HWY_VISIT_TARGETS(TTFUSE_RETURN_KERNELS)
#undef TTFUSE_RETURN_KERNELS
  return HWY_STATIC_DISPATCH(code_kernels)();
}

}  // namespace ttfuse::cpu
#endif
