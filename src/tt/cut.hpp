#pragma once

#include <array>
#include <span>

#include "ttfuse/plan.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse {

/// The train at `rank`, cut after `cut` cores.
Factoring factor(const Shape& shape, int64_t rank, int cut, Side first);

/// Whether halves merged at `packed_rank` start with the halves of `rank`: no bond inside them may differ.
bool halves_serve(const Shape& shape, int cut, int64_t packed_rank, int64_t rank);

/// One side of a cut, as a walk from the train's outer end to the cut. Entry (row, column) of every term at once is
/// the row vector that starts as [1] and is multiplied, for each step, by the step's matrix at that entry's digits.
struct Half {
  struct Step {
    const void* data;
    int64_t rank_from, rank_to, out_mode, in_mode;
    int64_t from_stride, to_stride, out_stride, in_stride;
    /// This step's digit of a row is row / row_divisor % out_mode, and likewise for a column.
    int64_t row_divisor, column_divisor;
  };
  std::array<Step, kMaxCores> steps;
  int count;  ///< With no steps the half is a single 1.
};

/// The left or right half of `cores` at `rank`. Does not allocate.
Half half_of(std::span<const CoreView> cores, int64_t rank, int cut, Side side);

constexpr Side opposite(Side side) { return side == Side::left ? Side::right : Side::left; }

}  // namespace ttfuse
