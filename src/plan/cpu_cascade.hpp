// The CPU's `cascade` merges only the right half, and then applies the left half's cores one by one, from the cut
// outwards. At ranks below the modes that takes a fraction of the arithmetic of any cut.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "plan/cpu_tiling.hpp"
#include "ttfuse/shape.hpp"

namespace ttfuse {

/// Each step rounds a BF16 intermediate once more.
inline constexpr int kMaxCascadeSteps = 4;
/// Of each of a thread's two intermediates.
inline constexpr int64_t kCpuCascadeFloats = 32768;

/// A cascade's pack is F, then a matrix for each core of the left half.
class CascadePack {
 public:
  /// A core with a row for each (out, left bond) and a column for each (in, right bond).
  struct Step {
    CoreShape core;
    int64_t offset, pitch;  ///< In cells.

    [[nodiscard]] int64_t rows() const { return core.out_mode * core.rank_left; }
    [[nodiscard]] int64_t depth() const { return core.in_mode * core.rank_right; }
  };

  /// `shape_of` gives the CoreShape of one of `cores`.
  CascadePack(const CpuTraits& traits, DType dtype, const Factoring& f, int64_t rank, const auto& cores, auto shape_of)
      : first(first_layout(traits.lanes, traits.values_per_cell(dtype), f.terms, round_up(f.m, traits.lanes), f.k)),
        cells(first.cells),
        count_(f.cut) {
    for (int k = 0; k < count_; ++k) {
      Step& step = steps_.at(k) = {std::invoke(shape_of, cores[k]).sliced(rank), cells, 0};
      step.pitch = round_up(step.depth(), traits.lanes);
      cells += step.rows() * step.pitch;
    }
  }

  /// In the order of the cores, so the last runs first.
  [[nodiscard]] std::span<const Step> steps() const { return std::span(steps_).first(count_); }

  FactorLayout first;
  int64_t cells;

 private:
  std::array<Step, kMaxCascadeSteps> steps_{};
  int count_;
};

/// For one token.
double multiply_adds_of(const CascadePack& pack, const Factoring& factors);

/// As best_cpu_tiling. A chunk has every term, and whole values of the first core's input. Its cycles are infinite if
/// nothing fits a thread's scratch.
TimedTiling best_cascade_tiling(const CpuWork& work, const CascadePack& pack);

}  // namespace ttfuse
