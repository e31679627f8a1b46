// The one GEMM that every tactic and the merging of cores run on. Included once for each target.
#if defined(TTFUSE_CPU_GEMM_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_GEMM_INL
#undef TTFUSE_CPU_GEMM_INL
#else
#define TTFUSE_CPU_GEMM_INL
#endif

#include <array>
#include <utility>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

// Accumulators take 24 of 32 registers, or 12 of 16. The rest hold one row of b and one value of a.
constexpr int kTileRows = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;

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

struct Row {
  const float* a;
  float* c;
};

/// The strips that one pass over the rows works on.
struct Panel {
  std::array<const float*, kCpuTileStrips> b;
  std::array<int64_t, kCpuTileStrips> c_offsets;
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
HWY_INLINE void multiply_tile(const Gemm& gemm, const Panel& panel, const Row* rows) {
  std::array<const float*, kRows> a;
  std::array<std::array<Vector, kStrips>, kRows> sums;
  TTFUSE_UNROLL for (int row = 0; row < kRows; ++row) {
    a[row] = rows[row].a;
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
  const std::array c_offsets = panel.c_offsets;
  TTFUSE_UNROLL for (int row = 0; row < kRows; ++row) {
    float* const c = rows[row].c;
    TTFUSE_UNROLL for (int strip = 0; strip < kStrips; ++strip) {
      const Vector sum = sums[row][strip];
      store(accumulate ? hn::Add(load(c + c_offsets[strip], lanes), sum) : sum, c + c_offsets[strip], lanes);
    }
  }
}

#undef TTFUSE_UNROLL

template <bool kPairs, int kRows, int kStrips>
HWY_NOINLINE void multiply_tiles(const Gemm& gemm, const Panel& panel, const Row* rows, int64_t tiles) {
  for (; tiles > 0; --tiles, rows += kRows) multiply_tile<kPairs, kRows, kStrips>(gemm, panel, rows);
}

/// Indexed by (rows - 1) * kCpuTileStrips + strips - 1.
template <bool kPairs, int... kIndex>
constexpr auto tile_table(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&multiply_tiles<kPairs, kIndex / kCpuTileStrips + 1, kIndex % kCpuTileStrips + 1>...};
}

/// Each panel of b stays in L1 while the rows pass.
template <bool kPairs>
void multiply_rows(const Gemm& gemm, const Row* rows, int64_t count) {
  static constexpr auto kTiles = tile_table<kPairs>(std::make_integer_sequence<int, kTileRows * kCpuTileStrips>());
  const int64_t whole_tiles = count / kTileRows;
  const int64_t rest = count % kTileRows;
  Cursor strips(gemm.strips);
  const auto take = [&](int64_t width, int64_t lanes) HWY_ATTR {
    Panel panel{{}, {}, lanes};
    for (int64_t strip = 0; strip < width; ++strip) {
      const auto [b_offset, c_offset] = strips.next();
      panel.b[strip] = gemm.b + b_offset;
      panel.c_offsets[strip] = c_offset;
    }
    if (whole_tiles > 0) kTiles[(kTileRows - 1) * kCpuTileStrips + width - 1](gemm, panel, rows, whole_tiles);
    if (rest > 0) kTiles[(rest - 1) * kCpuTileStrips + width - 1](gemm, panel, rows + count - rest, 1);
  };
  for (int64_t left = gemm.strips.count - (gemm.last_lanes > 0 ? 1 : 0); left > 0;) {
    // A tile of one strip waits on its loads, so four strips go as two and two.
    const int64_t width = left == 4 ? 2 : std::min<int64_t>(left, kCpuTileStrips);
    take(width, kLanes);
    left -= width;
  }
  if (gemm.last_lanes > 0) take(1, gemm.last_lanes);
}

inline void gemm(const Gemm& gemm) {
  std::array<Row, 128> rows;
  Cursor cursor(gemm.rows);
  for (int64_t left = gemm.rows.count; left > 0; left -= std::ssize(rows)) {
    const int64_t count = std::min<int64_t>(left, std::ssize(rows));
    for (int64_t row = 0; row < count; ++row) {
      const auto [a_offset, c_offset] = cursor.next();
      rows[row] = {gemm.a + a_offset, gemm.c + c_offset};
    }
    if (gemm.pairs) {
      multiply_rows<kBf16Dot>(gemm, rows.data(), count);
    } else {
      multiply_rows<false>(gemm, rows.data(), count);
    }
  }
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
