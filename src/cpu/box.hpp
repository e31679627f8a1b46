#pragma once

#include <array>
#include <tuple>

#include "cpu/merge.hpp"

namespace ttfuse::cpu {

/// The entries of a half whose digits lie in a range at each step. They share their products up to every step, so a
/// box is what merging can do in a few GEMMs.
struct Box {
  std::array<Range, kMaxCores> out, in;
};

/// Covers a region with boxes small enough to merge in scratch.
template <class Visit>
class BoxSplitter {
 public:
  /// After each step a box has at most `max_floats` values, and in the end at most `max_side` rows and columns.
  BoxSplitter(const Half& half, const Region& region, int64_t max_floats, int64_t max_side, Visit visit)
      : half_(half), region_(region), max_floats_(max_floats), max_side_(max_side), visit_(visit) {
    for (int s = 0; s < half.count; ++s) {
      box_.out[s] = {0, half.steps[s].out_mode};
      box_.in[s] = {0, half.steps[s].in_mode};
    }
  }

  /// Visits the part of the current box that lies in the region. Each level clips or halves a digit, so they are few.
  void run() {
    const Extent rows = extent(box_.out, &Half::Step::row_divisor, half_.count);
    const Extent columns = extent(box_.in, &Half::Step::column_divisor, half_.count);
    if (rows.misses(region_.rows) || columns.misses(region_.columns)) return;
    if (clip(rows, region_.rows) || clip(columns, region_.columns)) return;
    if (rows.count > max_side_) return halve(*rows.top);
    if (columns.count > max_side_) return halve(*columns.top);

    int64_t entries = 1;
    for (int s = 0; s < half_.count; ++s) {
      entries *= box_.out[s].size() * box_.in[s].size();
      if (entries * (s + 1 == half_.count ? region_.terms.size() : half_.steps[s].rank_to) <= max_floats_) continue;
      // A late digit repeats the least work, and columns go first because rows are stored in vectors.
      for (int late = s; late >= 0; --late) {
        if (box_.in[late].size() > 1) return halve(box_.in[late]);
      }
      return halve(*extent(box_.out, &Half::Step::row_divisor, s + 1).top);
    }
    visit_(box_);
  }

 private:
  /// The rows or the columns of the box.
  struct Extent {
    int64_t first = 0, last = 0, count = 1;
    Range* top = nullptr;  ///< The most significant digit that varies.
    int64_t top_divisor = 0;

    [[nodiscard]] bool misses(Range wanted) const { return last < wanted.begin || first >= wanted.end; }
  };

  Extent extent(std::array<Range, kMaxCores>& digits, int64_t Half::Step::* divisor, int steps) const {
    Extent found;
    for (int s = 0; s < steps; ++s) {
      const int64_t weight = half_.steps[s].*divisor;
      found.first += digits[s].begin * weight;
      found.last += (digits[s].end - 1) * weight;
      found.count *= digits[s].size();
      if (digits[s].size() > 1 && weight > found.top_divisor)
        std::tie(found.top, found.top_divisor) = std::pair(&digits[s], weight);
    }
    return found;
  }

  /// Splits a box that reaches outside `wanted`, as near to that edge as its top digit allows.
  bool clip(const Extent& extent, Range wanted) {
    if (extent.first >= wanted.begin && extent.last < wanted.end) return false;
    const int64_t edge = extent.first < wanted.begin ? wanted.begin : wanted.end;
    split(*extent.top, std::max<int64_t>(1, (edge - extent.first) / extent.top_divisor));
    return true;
  }

  void halve(Range& digit) { split(digit, digit.size() / 2); }

  void split(Range& digit, int64_t first_size) {
    const Range whole = digit;
    digit = {whole.begin, whole.begin + first_size};
    run();
    digit = {whole.begin + first_size, whole.end};
    run();
    digit = whole;
  }

  const Half& half_;
  const Region& region_;
  int64_t max_floats_, max_side_;
  Visit visit_;
  Box box_;
};

}  // namespace ttfuse::cpu
