// The loops that need vectors, compiled for each instruction set.
#include "ops/cpu/vectors.hpp"

#include <bit>

#include "cpu/team.hpp"
#include "ops/kernels.hpp"

// The targets left out add nothing that these loops use, or have masks of no fixed size.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)
#define HWY_TARGET_INCLUDE "ops/cpu/vectors.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::ops::on_cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void add_to(const T* x, T* y, int64_t count, float value) {
  using namespace cpu::HWY_NAMESPACE;
  const Vector addend = hn::Set(Floats(), value);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(hn::Add(load(x + i, kLanes), addend), y + i, kLanes);
  if (i < count) store(hn::Add(load(x + i, count - i), addend), y + i, count - i);
}

void add(Type type, const void* x, void* y, cpu::Range range, float value) {
  const auto as = [&]<class T>(T) {
    add_to(static_cast<const T*>(x) + range.begin, static_cast<T*>(y) + range.begin, range.size(), value);
  };
  type == Type::f32 ? as(float{}) : as(hwy::float16_t{});
}

/// On the values' bits, less the sign: a NaN or a subnormal counts, and -0 does not.
template <class Bits>
int64_t mark_bits(const Bits* values, size_t count, uint64_t* words) {
  const hn::CappedTag<Bits, 64> tag;
  const size_t lanes = hn::Lanes(tag);
  const auto marks = [&](auto bits)
                         HWY_ATTR { return hn::BitsFromMask(tag, hn::Ne(hn::Add(bits, bits), hn::Zero(tag))); };
  int64_t total = 0;
  for (size_t begin = 0; begin < count; begin += 64) {
    uint64_t word = 0;
    if (begin + 64 <= count) {
      for (size_t i = 0; i < 64; i += lanes) word |= marks(hn::LoadU(tag, values + begin + i)) << i;
    } else {
      for (size_t i = 0; begin + i < count; i += lanes)
        word |= marks(hn::LoadN(tag, values + begin + i, count - begin - i)) << i;
    }
    words[begin / 64] = word;
    total += std::popcount(word);
  }
  return total;
}

int64_t mark(Type type, const void* values, int64_t count, uint64_t* words) {
  return type == Type::f32 ? mark_bits(static_cast<const uint32_t*>(values), count, words)
                           : mark_bits(static_cast<const uint16_t*>(values), count, words);
}

}  // namespace
}  // namespace ttfuse::ops::on_cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ttfuse::ops::on_cpu {

HWY_EXPORT(add);
HWY_EXPORT(mark);

void add_scalar(const Task& task, float value) {
  const View& x = task.inputs[0];
  const int64_t count = x.elements();
  cpu::with_team(task.threads, streaming_us(x), [&](cpu::Team team) {
    HWY_DYNAMIC_DISPATCH(add)(x.type, x.data, task.outputs[0].data, team.share(count, 64), value);
  });
}

int64_t mark_nonzero(Type type, const void* values, int64_t count, uint64_t* words) {
  return HWY_DYNAMIC_DISPATCH(mark)(type, values, count, words);
}

}  // namespace ttfuse::ops::on_cpu
#endif
