#include "cpu/kernels.hpp"

#include <algorithm>
#include <vector>

#include "cpu/targets.hpp"

#define HWY_TARGET_INCLUDE "cpu/kernels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "cpu/convert-inl.hpp"
#include "cpu/epilogue-inl.hpp"
#include "cpu/gemm-inl.hpp"

namespace ttfuse::cpu::HWY_NAMESPACE {

static Kernels kernels() {
  return {hwy::TargetName(HWY_TARGET),
          {kLanes, kTileRows, kBf16Dot},
          &gemm,
          &widen,
          &pair_rows,
          &pair_columns,
          &place,
          &finish};
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace ttfuse::cpu {

static Kernels kernels_of(int64_t target) {
#define TTFUSE_RETURN_KERNELS(TARGET, NAMESPACE) \
  if (target == (TARGET)) return NAMESPACE::kernels();
  HWY_VISIT_TARGETS(TTFUSE_RETURN_KERNELS)
#undef TTFUSE_RETURN_KERNELS
  return HWY_STATIC_DISPATCH(kernels)();
}

std::span<const Kernels> supported_kernels() {
  static const std::vector<Kernels> supported = [] {
    std::vector<Kernels> found;
    std::ranges::transform(hwy::SupportedAndGeneratedTargets(), std::back_inserter(found), kernels_of);
    return found;
  }();
  return supported;
}

}  // namespace ttfuse::cpu
#endif
