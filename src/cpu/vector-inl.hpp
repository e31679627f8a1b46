// One vector of floats, and its passage to and from memory of any type. Included once for each target.
#if defined(TTFUSE_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_VECTOR_INL
#undef TTFUSE_CPU_VECTOR_INL
#else
#define TTFUSE_CPU_VECTOR_INL
#endif

#include <hwy/highway.h>

#include "cpu/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kMaxLanes>;
using Vector = hn::Vec<Floats>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr bool kBf16Dot = HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16;

/// 16-bit values as floats. Where Highway emulates FP16, it takes the exponent of infinity and NaN for an ordinary one.
template <class Tag, class Narrow>
HWY_INLINE hn::Vec<Tag> promoted(Tag tag, Narrow narrow) {
  const auto wide = hn::PromoteTo(tag, narrow);
  if constexpr (HWY_TARGET <= HWY_AVX2 || !std::is_same_v<hn::TFromV<Narrow>, hwy::float16_t>) return wide;
  return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(tag, 0x1p16F)), hn::Or(wide, hn::Inf(tag)), wide);
}

/// The first `count` values, or a whole vector if there are that many.
template <class T>
HWY_INLINE Vector load(const T* from, int64_t count) {
  const hn::Rebind<T, Floats> stored;
  const auto values = count >= kLanes ? hn::LoadU(stored, from) : hn::LoadN(stored, from, count);
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    return promoted(Floats(), values);
  }
}

template <class T>
HWY_INLINE void store(Vector values, T* to, int64_t count) {
  const hn::Rebind<T, Floats> stored;
  hn::Vec<decltype(stored)> rounded;
  if constexpr (std::is_same_v<T, float>) {
    rounded = values;
  } else {
    rounded = hn::DemoteTo(stored, values);
  }
  if (count >= kLanes) {
    hn::StoreU(rounded, stored, to);
  } else {
    hn::StoreN(rounded, stored, to, count);
  }
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
