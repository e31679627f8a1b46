// Where each value of a GPU pack lies.
#pragma once

#include "plan/gpu_tiles.hpp"
#include "tt/integer.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// A brick is 8 rows of 16 bytes, stored together: the unit that both ldmatrix and wgmma read without bank conflicts.
inline constexpr int kBrickRows = 8;
inline constexpr int kBrickRowBytes = 16;
inline constexpr int kBrickBytes = kBrickRows * kBrickRowBytes;

/// An FP16 pack starts with this, followed by one TermMagnitudes a term.
struct PackScales {
  float output;     ///< The power of two that balancing took out of the factors.
  float zero, one;  ///< cuBLASLt wants beta on the device when alpha is there.
  float unused;
};

struct TermMagnitudes {
  double first_sum, first_sum_of_squares;
  float first_max, second_max;
};

constexpr size_t pack_header_bytes(DType dtype, int64_t terms) {
  return dtype == DType::f16 ? round_up(sizeof(PackScales) + terms * sizeof(TermMagnitudes), 256) : 0;
}

/// The place of one half's entries, in elements from the end of the header. Padding holds zeros.
struct HalfPlacement {
  int64_t base, term_stride;
  int64_t row_stride;  ///< For bricks, the stride of a row of bricks, over 8.
  int rows, columns, padded_rows, padded_columns, padded_terms;
  int column_stride;  ///< 0 means bricks.

  template <int kElementBytes>
  [[nodiscard]] constexpr int64_t offset(int row, int column, int term) const {
    constexpr int kWidth = kBrickRowBytes / kElementBytes;
    const int64_t start = base + term * term_stride;
    if (column_stride != 0) return start + row * row_stride + int64_t{column} * column_stride;
    const int inner_row = row % kBrickRows;
    return start + (row - inner_row) * row_stride + (column / kWidth * kBrickRows + inner_row) * kWidth +
           column % kWidth;
  }
};

struct PackPlacement {
  HalfPlacement first, second;
  int64_t elements;
};

/// terms: F_0, S_0, F_1, ... in bricks. lowrank: row-major terms x k, then n x terms. plain: (m k) x terms, then
/// (n j) x terms.
constexpr PackPlacement placement_of(const PackLayout& pack) {
  const Factoring& f = pack.factors;
  const bool in_bricks = pack.format == PackLayout::Format::terms;
  const int terms = static_cast<int>(in_bricks ? f.terms : round_up(f.terms, kPanel));
  const auto terms_last = [terms](int64_t base, int64_t rows, int64_t columns, int64_t padded_rows,
                                  int64_t padded_columns) {
    return HalfPlacement{base,
                         1,
                         padded_columns * terms,
                         static_cast<int>(rows),
                         static_cast<int>(columns),
                         static_cast<int>(padded_rows),
                         static_cast<int>(padded_columns),
                         terms,
                         terms};
  };
  const int64_t first_size = pack.padded_m * pack.padded_k;
  const int64_t both_sizes = first_size + pack.padded_n * pack.padded_j;
  HalfPlacement first = terms_last(0, f.m, f.k, pack.padded_m, pack.padded_k);
  HalfPlacement second = terms_last(first_size * terms, f.n, f.j, pack.padded_n, pack.padded_j);
  if (in_bricks) {
    second.base = first_size;
    first.term_stride = second.term_stride = both_sizes;
    first.row_stride = pack.padded_k;
    second.row_stride = pack.padded_j;
    first.column_stride = second.column_stride = 0;
  } else if (pack.format == PackLayout::Format::lowrank) {
    first.term_stride = pack.padded_k;
    first.column_stride = 1;
  }
  return {first, second, both_sizes * terms};
}

}  // namespace ttfuse
