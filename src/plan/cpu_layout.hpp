// What the CPU's cost model and its kernels must agree on: the scratch sizes and the arrangement of the factors.
#pragma once

#include "tt/integer.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// One instruction set, as the cost model sees it.
struct CpuTraits {
  int64_t lanes;      ///< Floats a vector.
  int64_t tile_rows;  ///< Rows of the micro-kernel's accumulators.
  bool bf16_dot;      ///< Whether one instruction multiplies and adds pairs of BF16.

  /// Operands are made of 32-bit cells. A cell is a float, or two BF16 that are neighbours along the summed index.
  [[nodiscard]] int64_t values_per_cell(DType dtype) const { return bf16_dot && dtype == DType::bf16 ? 2 : 1; }
};

/// Vectors in a row of the micro-kernel's accumulators.
inline constexpr int kCpuTileStrips = 3;

// Each thread's scratch, in floats. It is on the stack: 320 KiB, and about 330 KiB more to merge factors on the fly.
inline constexpr int64_t kCpuInputFloats = 32768;
inline constexpr int64_t kCpuIntermediateFloats = 16384;
inline constexpr int64_t kCpuSumFloats = 32768;
inline constexpr int64_t kCpuFactorFloats = 16384;

/// Which neighbours share a cell. At most one of the two is 2.
struct CellShape {
  int64_t terms, columns;

  [[nodiscard]] int64_t values() const { return terms * columns; }
};

/// The cells of S and of the intermediate pair neighbours along j. A low-rank cut has none, and pairs its terms.
inline CellShape second_cell(int64_t per_cell, int64_t padded_m, int64_t j) {
  return padded_m == 1 && j == 1 ? CellShape{per_cell, 1} : CellShape{1, per_cell};
}

/// Where each entry of a merged half lies, in cells. Rows are cut into strips, and a strip holds its columns one after
/// another, so that a kernel reads one vector of rows at each step of its sum.
struct FactorLayout {
  int64_t strip_rows, strip_cells;
  int64_t term_rows;   ///< Not 0 if the terms follow one another along the rows.
  int64_t term_cells;  ///< Not 0 if they follow one another inside each strip.
  CellShape cell;
  int64_t cells;

  [[nodiscard]] int64_t offset(int64_t term, int64_t row, int64_t column) const {
    const int64_t line = term * term_rows + row;
    return line / strip_rows * strip_cells + line % strip_rows + term / cell.terms * term_cells +
           column / cell.columns * strip_rows;
  }
};

/// F, whose terms are all outputs of the first GEMM. If `padded_m` is not whole vectors, terms share strips.
inline FactorLayout first_layout(int64_t lanes, int64_t per_cell, int64_t terms, int64_t padded_m, int64_t k) {
  const int64_t strip_cells = ceil_div(k, per_cell) * lanes;
  return {lanes, strip_cells, padded_m, 0, {1, per_cell}, ceil_div(terms * padded_m, lanes) * strip_cells};
}

/// S, whose terms the second GEMM sums over.
inline FactorLayout second_layout(int64_t lanes, CellShape cell, int64_t terms, int64_t n, int64_t j) {
  const int64_t term_cells = ceil_div(j, cell.columns) * lanes;
  const int64_t strip_cells = ceil_div(terms, cell.terms) * term_cells;
  return {lanes, strip_cells, 0, term_cells, cell, ceil_div(n, lanes) * strip_cells};
}

/// A pack is F, then S.
struct CpuPack {
  FactorLayout first, second;

  CpuPack(const CpuTraits& traits, DType dtype, const Factoring& f, int64_t padded_m)
      : first(first_layout(traits.lanes, traits.values_per_cell(dtype), f.terms, padded_m, f.k)),
        second(second_layout(traits.lanes, second_cell(traits.values_per_cell(dtype), padded_m, f.j), f.terms, f.n,
                             f.j)) {}

  [[nodiscard]] int64_t cells() const { return first.cells + second.cells; }
};

/// The padded m of a plan that has no pack. Up to half a vector, terms share strips.
inline int64_t default_padded_m(const CpuTraits& traits, int64_t m) {
  return 2 * m <= traits.lanes ? m : round_up(m, traits.lanes);
}

/// The whole layer as one term, W times a single 1. This is what `rebuild` runs.
inline Factoring as_dense(const Factoring& f) { return {0, Side::right, 1, f.m * f.n, f.k * f.j, 1, 1}; }

/// Neighbours in y differ in the right half's index, unless that has one value.
inline bool rows_of_y_run_along_m(const Factoring& f) { return f.first == Side::right ? f.m > 1 : f.n == 1; }

/// Whether the second GEMM's vectors run along m or along n. Rows of y run along the right half; the other choice
/// costs a gather for each output, and pays when the right half would leave most of a vector empty.
inline bool vectors_along_m(const CpuTraits& traits, const Factoring& f, int64_t padded_m) {
  if (padded_m % traits.lanes != 0) return false;
  constexpr int64_t kGatherCost = 3;  // In vector multiply-adds.
  const int64_t gathers = std::min(f.m, f.n) > 1 ? kGatherCost * f.m * f.n : 0;
  const int64_t along_m = f.terms * f.j * f.n * ceil_div(f.m, traits.lanes);
  const int64_t along_n = f.terms * f.j * f.m * ceil_div(f.n, traits.lanes);
  return f.first == Side::right ? along_m <= along_n + gathers : along_m + gathers < along_n;
}

}  // namespace ttfuse
