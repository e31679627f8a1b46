// Turns values into the cells that the GEMM reads. Included once for each target.
#if defined(TTFUSE_CPU_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_CONVERT_INL
#undef TTFUSE_CPU_CONVERT_INL
#else
#define TTFUSE_CPU_CONVERT_INL
#endif

#include <utility>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

template <class T>
void widen_from(Matrix from, float* to) {
  if (from.row_stride == from.columns * from.column_stride) from.columns *= std::exchange(from.rows, 1);
  for (int64_t row = 0; row < from.rows; ++row, to += from.columns) {
    const T* values = static_cast<const T*>(from.data) + row * from.row_stride;
    if (from.column_stride == 1) {
      for (int64_t at = 0; at < from.columns; at += kLanes) {
        store(load(values + at, from.columns - at), to + at, from.columns - at);
      }
    } else {
      for (int64_t at = 0; at < from.columns; ++at) {
        to[at] = hwy::ConvertScalarTo<float>(values[at * from.column_stride]);
      }
    }
  }
}

inline void widen(const Matrix& from, float* to) {
  if (from.dtype == DType::f32) widen_from<float>(from, to);
  if (from.dtype == DType::f16) widen_from<hwy::float16_t>(from, to);
  if (from.dtype == DType::bf16) widen_from<hwy::bfloat16_t>(from, to);
}

/// Cells of `even` and `odd`, rounded to BF16.
HWY_INLINE Vector paired(Vector even, Vector odd) {
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  const hn::RebindToUnsigned<decltype(halves)> bits;
  const auto position = hn::Iota(bits, 0);
  const auto source =
      hn::MulAdd(hn::And(position, hn::Set(bits, 1)), hn::Set(bits, kLanes), hn::ShiftRight<1>(position));
  const auto rounded = hn::BitCast(bits, hn::OrderedDemote2To(halves, even, odd));
  return hn::BitCast(Floats(), hn::TableLookupLanes(rounded, hn::IndicesFromVec(bits, source)));
}

inline void pair_rows(float* values, int64_t groups, int64_t rows, int64_t columns) {
  float* to = values;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t row = 0; row < rows; row += 2, to += columns) {
      const float* from = values + (group * rows + row) * columns;
      for (int64_t at = 0; at < columns; at += kLanes) {
        const Vector odd = row + 1 < rows ? load(from + columns + at, columns - at) : hn::Zero(Floats());
        store(paired(load(from + at, columns - at), odd), to + at, columns - at);
      }
    }
  }
}

inline void place(const Placement& placement) {
  const auto [from, to, rows, columns, strip_rows, pairs] = placement;
  const hn::RebindToSigned<Floats> integers;
  const auto count = std::ssize(rows);
  const auto offsets = hn::LoadU(integers, rows.data());
  const auto is_used = hn::FirstN(integers, count);
  const bool adjacent = hn::AllFalse(integers, hn::And(is_used, hn::Ne(offsets, hn::Iota(integers, rows[0]))));
  for (const Placement::Column& column : columns) {
    const Vector values = adjacent ? load(from + column.from + rows[0], count)
                                   : hn::GatherIndexN(Floats(), from + column.from, offsets, count);
    if (pairs) {
      // The cell's other half comes earlier or later, or stays zero.
      float* cells = to + column.to / 2 * strip_rows;
      const Vector own_half = hn::BitCast(Floats(), hn::Set(integers, column.to % 2 == 0 ? 0xFFFF : ~0xFFFF));
      store(hn::BitwiseIfThenElse(own_half, paired(values, values), load(cells, count)), cells, count);
    } else {
      store(values, to + column.to * strip_rows, count);
    }
  }
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
