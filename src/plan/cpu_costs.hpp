// What the CPU's tilings are sized and timed with.
#pragma once

#include <algorithm>

#include "plan/cpu_layout.hpp"

namespace ttfuse {

/// Steps of one sum.
inline constexpr int64_t kMaxCpuDepth = 256;

/// The smallest block that covers `size` in as few blocks as one of `limit` does. Several blocks are multiples of
/// `unit`.
inline int64_t even_block(int64_t size, int64_t limit, int64_t unit) {
  if (size <= limit) return size;
  const int64_t blocks = ceil_div(size, std::max(limit / unit, int64_t{1}) * unit);
  return std::min(size, round_up(ceil_div(size, blocks), unit));
}

/// Counts the last block by its share.
inline double blocks_of(int64_t size, int64_t block) {
  return std::max(1.0, static_cast<double>(size) / static_cast<double>(block));
}

/// A core starts two multiply-adds and two loads a cycle, and a multiply-add takes four.
inline double gemm_cycles(const CpuTraits& traits, int64_t rows, int64_t strips, int64_t depth) {
  constexpr double kCallCycles = 40;
  constexpr double kTileCycles = 12;
  const int64_t row_tiles = ceil_div(rows, traits.tile_rows);
  const int64_t strip_tiles = ceil_div(strips, kCpuTileStrips);
  const double height = static_cast<double>(rows) / static_cast<double>(row_tiles);
  const double breadth = static_cast<double>(strips) / static_cast<double>(strip_tiles);
  const double step = std::max({height * breadth / 2, (height + breadth) * 0.6, 4.0});
  const double tile = step * static_cast<double>(depth) + height * breadth + kTileCycles;
  return kCallCycles + tile * static_cast<double>(row_tiles * strip_tiles);
}

/// Turning one token's sums into y. It `gathers` them where their vectors do not run along its rows.
inline double output_cycles(const CpuTraits& traits, const Factoring& f, bool gathers) {
  constexpr double kPartialVectorCycles = 16;
  const int64_t columns = rows_of_y_run_along_m(f) ? f.m : f.n;
  const auto values = static_cast<double>(f.m * f.n);
  return values * (gathers ? 1.5 : 0.15) +
         (columns % traits.lanes == 0 ? 0 : kPartialVectorCycles * values / static_cast<double>(columns));
}

/// Cycles that the arithmetic does not hide, for each cell read from a pack of this size.
inline double cycles_per_streamed_cell(int64_t pack_cells) {
  constexpr int64_t kL2Cells = int64_t{1} << 17;
  constexpr int64_t kL3Cells = int64_t{1} << 22;
  if (pack_cells <= kL2Cells) return 0.03;
  return pack_cells <= kL3Cells ? 0.12 : 0.4;
}

}  // namespace ttfuse
