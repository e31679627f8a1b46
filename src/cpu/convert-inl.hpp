// Turns values into the cells that the GEMM reads. Included once for each target.
#if defined(TTFUSE_CPU_CONVERT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TTFUSE_CPU_CONVERT_INL
#undef TTFUSE_CPU_CONVERT_INL
#else
#define TTFUSE_CPU_CONVERT_INL
#endif

#include <algorithm>
#include <utility>

#include "cpu/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ttfuse::cpu::HWY_NAMESPACE {

/// Columns that are neighbours in memory come four at a time: a 128-bit block of each row.
constexpr int64_t kBlockColumns = 4;

template <class T>
HWY_INLINE Vector load_into_every_block(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadDup128(Floats(), from);
  } else {
    const hn::Full128<float> block;
    const auto values = promoted(block, hn::LoadU(hn::Rebind<T, decltype(block)>(), from));
    return hn::BroadcastBlock<0>(hn::ResizeBitCast(Floats(), values));
  }
}

/// Loads a block of each row and transposes them, at a fraction of the cost of four gathers.
template <class T, class Offset>
HWY_INLINE std::array<Vector, kBlockColumns> load_columns(const T* from, const Offset* rows) {
  const auto blocks = [&](int64_t row) HWY_ATTR {
    Vector values = load_into_every_block(from + rows[row]);
    for (int64_t lane = kBlockColumns; lane < kLanes; lane += kBlockColumns) {
      values = hn::IfThenElse(hn::FirstN(Floats(), lane), values, load_into_every_block(from + rows[lane + row]));
    }
    return values;
  };
  const std::array in{blocks(0), blocks(1), blocks(2), blocks(3)};
  const std::array low{hn::InterleaveLower(Floats(), in[0], in[2]), hn::InterleaveLower(Floats(), in[1], in[3])};
  const std::array high{hn::InterleaveUpper(Floats(), in[0], in[2]), hn::InterleaveUpper(Floats(), in[1], in[3])};
  return {hn::InterleaveLower(Floats(), low[0], low[1]), hn::InterleaveUpper(Floats(), low[0], low[1]),
          hn::InterleaveLower(Floats(), high[0], high[1]), hn::InterleaveUpper(Floats(), high[0], high[1])};
}

/// For a matrix of at least four rows, which are neighbours.
template <class T>
void widen_transposing(const Matrix from, float* to, int64_t pitch) {
  for (int64_t column = 0; column < from.columns; column += kLanes) {
    const int64_t count = std::min(kLanes, from.columns - column);
    std::array<int64_t, kLanes> offsets;
    for (int64_t lane = 0; lane < kLanes; ++lane)
      offsets[lane] = (column + std::min(lane, count - 1)) * from.column_stride;
    for (int64_t next = 0; next < from.rows; next += kBlockColumns) {
      const int64_t row = std::min(next, from.rows - kBlockColumns);  // The last block may overlap the one before.
      const auto loaded = load_columns(static_cast<const T*>(from.data) + row, offsets.data());
#pragma GCC unroll 4
      for (int64_t i = 0; i < kBlockColumns; ++i) store(loaded[i], to + (row + i) * pitch + column, count);
    }
  }
}

template <class T>
void widen_from(Matrix from, float* to, int64_t pitch) {
  if (pitch == from.columns && from.row_stride == from.columns * from.column_stride)
    from.columns *= std::exchange(from.rows, 1);
  if (from.row_stride == 1 && from.column_stride != 1 && std::min(from.rows, from.columns) >= kBlockColumns)
    return widen_transposing<T>(from, to, pitch);
  for (int64_t row = 0; row < from.rows; ++row, to += pitch) {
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

inline void widen(const Matrix& from, float* to, int64_t pitch) {
  if (from.dtype == DType::f32) widen_from<float>(from, to, pitch);
  if (from.dtype == DType::f16) widen_from<hwy::float16_t>(from, to, pitch);
  if (from.dtype == DType::bf16) widen_from<hwy::bfloat16_t>(from, to, pitch);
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
  if (rows % 2 == 0 && columns % kLanes == 0) {
    // Rows are often a single vector, and then the general loop's branches take most of the time.
    for (const float* end = values + groups * rows * columns; values != end; values += columns) {
      for (const float* next = values + columns; values != next; values += kLanes, to += kLanes)
        store(paired(load(values, kLanes), load(values + columns, kLanes)), to, kLanes);
    }
    return;
  }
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

inline void pair_columns(float* values, int64_t rows, int64_t columns, int64_t row_stride) {
  for (int64_t row = 0; row < rows; ++row, values += row_stride) {
    auto* halves = reinterpret_cast<hwy::bfloat16_t*>(values);
    for (int64_t at = 0; at < columns; at += kLanes) store(load(values + at, columns - at), halves + at, kLanes);
  }
}

template <bool kPairs>
void place_as(const Placement& placement) {
  // Copies, because a vector store may alias anything and would force the fields to be read again.
  const auto columns = placement.columns;
  const int64_t count = placement.row_count;
  const int64_t strip_rows = placement.strip_rows;
  const bool pairs_terms = kPairs && placement.cell.terms == 2;
  const int32_t* rows = placement.rows.data();
  const auto put = [=](Vector values, float* to, uint32_t column) HWY_ATTR {
    if constexpr (kPairs) {
      // The cell's other half comes earlier or later, or stays zero.
      const auto own_half = hn::Set(hn::RebindToUnsigned<Floats>(), 0xFFFFU << column % 2 * 16);
      float* cells = to + column / 2 * strip_rows;
      store(hn::BitwiseIfThenElse(hn::BitCast(Floats(), own_half), paired(values, values), load(cells, count)), cells,
            count);
    } else {
      store(values, to + column * strip_rows, count);
    }
  };
  const bool adjacent =
      std::adjacent_find(rows, rows + count, [](int32_t a, int32_t b) { return b != a + 1; }) == rows + count;
  for (int64_t term = 0; term < placement.terms; ++term) {
    const float* from = placement.from + term * placement.from_term_stride;
    // Paired terms have one column each, so they go where two columns would.
    const int32_t odd_term = pairs_terms ? term % 2 : 0;
    float* to = placement.to + (pairs_terms ? term / 2 : term) * placement.to_term_stride;
    if (adjacent) {
      for (const auto column : columns) put(load(from + column.from + rows[0], kLanes), to, column.to + odd_term);
      continue;
    }
    for (auto column = columns.begin(); column != columns.end();) {
      int32_t next = column->from;
      const auto loaded = load_columns(from + next, rows);
#pragma GCC unroll 4
      for (const Vector& values : loaded) {
        if (column == columns.end() || column->from != next++) break;
        put(values, to, column++->to + odd_term);
      }
    }
  }
}

inline void place(const Placement& placement) {
  if (placement.cell.values() == 2) {
    place_as<kBf16Dot>(placement);
  } else {
    place_as<false>(placement);
  }
}

}  // namespace ttfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
