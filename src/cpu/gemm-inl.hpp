// The one GEMM that every tactic and the merging of cores run on. Included once for each target.
#if defined(TTFUSE_CPU_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_GEMM_INL
#undef TTFUSE_CPU_GEMM_INL
#else
#define TTFUSE_CPU_GEMM_INL
#endif

#include <array>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

// Accumulators take 24 of 32 registers, or 12 of 16. The rest hold one row of b and one value of a.
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
constexpr bool kBf16Dot = HWY_ARCH_X86 && HWY_NATIVE_DOT_BF16;

/// Walks along an Axis without dividing.
class Cursor {
 public:
  explicit Cursor(const Axis& axis) : axis_(axis), left_(axis.inner) {}

  HWY_INLINE Axis::Strides next() {
    const Axis::Strides here = at_;
    at_ = {at_.first + axis_.inner_strides.first, at_.second + axis_.inner_strides.second};
    if (--left_ == 0) {
      at_ = outer_ = {outer_.first + axis_.outer_strides.first, outer_.second + axis_.outer_strides.second};
      left_ = axis_.inner;
    }
    return here;
  }

 private:
  Axis axis_;
  int64_t left_;
  Axis::Strides at_{}, outer_{};
};

/// The strips that one pass over the rows works on.
struct Panel {
  std::array<const float*, kCpuTileStrips> b;
  std::array<float*, kCpuTileStrips> c;
  int64_t lanes;  ///< Below kLanes only in a panel of one strip.
};

template <bool kPairs>
HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
  if constexpr (kPairs) {
    const hn::Repartition<hwy::bfloat16_t, Floats> halves;
    Vector unused = hn::Zero(Floats());  // The native instruction keeps the whole sum in one vector.
    return hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum, unused);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

// The sums stay in registers only if every loop over them is unrolled.
#define TTFUSE_UNROLL _Pragma("GCC unroll 8")

/// The micro-kernel. Every output sums in the same order whatever tile it is in, so blocking never changes the bits.
template <bool kPairs, int kRows, int kStrips>
HWY_INLINE void multiply_tile(const Gemm& gemm, const Panel& panel, Cursor& rows) {
  std::array<const float*, kRows> a;
  std::array<int64_t, kRows> c_offsets;
  std::array<std::array<Vector, kStrips>, kRows> sums;
  TTFUSE_UNROLL for (int row = 0; row < kRows; ++row) {
    const auto [a_offset, c_offset] = rows.next();
    a[row] = gemm.a + a_offset;
    c_offsets[row] = c_offset;
    TTFUSE_UNROLL for (int strip = 0; strip < kStrips; ++strip) sums[row][strip] = hn::Zero(Floats());
  }

  const auto [count, inner, step, outer_step] = gemm.depth;
  Axis::Strides start{};
  for (int64_t done = 0; done < count; done += inner) {
    auto [a_offset, b_offset] = start;
    for (int64_t left = inner; left > 0; --left, a_offset += step.first, b_offset += step.second) {
      std::array<Vector, kStrips> b;
      TTFUSE_UNROLL for (int strip = 0; strip < kStrips; ++strip) b[strip] = load(panel.b[strip] + b_offset, kLanes);
      TTFUSE_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vector value = hn::Set(Floats(), a[row][a_offset]);
        TTFUSE_UNROLL for (int strip = 0; strip < kStrips; ++strip) {
          sums[row][strip] = multiply_add<kPairs>(value, b[strip], sums[row][strip]);
        }
      }
    }
    start = {start.first + outer_step.first, start.second + outer_step.second};
  }

  // Adding c last, not first, keeps each run of roundings short: very wide inputs stay accurate.
  const int64_t lanes = kStrips == 1 ? panel.lanes : kLanes;
  const bool accumulate = gemm.accumulate;
  TTFUSE_UNROLL for (int row = 0; row < kRows; ++row) {
    TTFUSE_UNROLL for (int strip = 0; strip < kStrips; ++strip) {
      float* c = panel.c[strip] + c_offsets[row];
      store(accumulate ? hn::Add(load(c, lanes), sums[row][strip]) : sums[row][strip], c, lanes);
    }
  }
}

#undef TTFUSE_UNROLL

/// Takes as many tiles of kRows as fit, then one of what is left. The panel of b stays in L1 meanwhile.
template <bool kPairs, int kStrips, int kRows = kTileRows>
HWY_NOINLINE void multiply_panel(const Gemm& gemm, const Panel panel, Cursor rows, int64_t count) {
  for (; count >= kRows; count -= kRows) multiply_tile<kPairs, kRows, kStrips>(gemm, panel, rows);
  if constexpr (kRows > 1) {
    if (count > 0) multiply_panel<kPairs, kStrips, kRows - 1>(gemm, panel, rows, count);
  }
}

template <bool kPairs>
void multiply(const Gemm& gemm) {
  constexpr std::array kByStrips{&multiply_panel<kPairs, 1>, &multiply_panel<kPairs, 2>, &multiply_panel<kPairs, 3>};
  Cursor strips(gemm.strips);
  const auto take = [&](int64_t count, int64_t lanes) HWY_ATTR {
    Panel panel{{}, {}, lanes};
    for (int64_t strip = 0; strip < count; ++strip) {
      const auto [b_offset, c_offset] = strips.next();
      panel.b[strip] = gemm.b + b_offset;
      panel.c[strip] = gemm.c + c_offset;
    }
    kByStrips[count - 1](gemm, panel, Cursor(gemm.rows), gemm.rows.count);
  };
  for (int64_t left = gemm.strips.count - (gemm.last_lanes > 0 ? 1 : 0); left > 0;) {
    // A tile of one strip waits on its loads, so four strips go as two and two.
    const int64_t count = left == 4 ? 2 : std::min<int64_t>(left, kCpuTileStrips);
    take(count, kLanes);
    left -= count;
  }
  if (gemm.last_lanes > 0) take(1, gemm.last_lanes);
}

inline void gemm(const Gemm& gemm) {
  if (gemm.pairs) {
    multiply<kBf16Dot>(gemm);
  } else {
    multiply<false>(gemm);
  }
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
