#include "cpu/merge.hpp"

#include <tuple>
#include <utility>

#include "cpu/box.hpp"

namespace ttfuse::cpu {
namespace {

constexpr int64_t kStateFloats = 16384;
constexpr int64_t kMaxSide = 2048;
static_assert(kStateFloats >= kMaxBond, "a single entry must fit");

/// The rows or the columns of a box: where each is in the state, and its number in the region.
class Lines {
 public:
  void start(int64_t origin) {
    lines_[0] = {0, static_cast<int32_t>(-origin)};
    count_ = 1;
  }

  /// Multiplies the lines by one more digit, which varies slowest or fastest in their order.
  void add_digit(Range digit, int64_t divisor, int64_t state_stride, bool slowest) {
    const int64_t size = digit.size();
    for (int64_t old = count_ - 1; old >= 0; --old) {
      const Placement::Column line = lines_[old];
      for (int64_t d = 0; d < size; ++d) {
        lines_[slowest ? d * count_ + old : old * size + d] = {
            static_cast<int32_t>(line.from + d * state_stride),
            static_cast<int32_t>(line.to + (digit.begin + d) * divisor)};
      }
    }
    count_ *= size;
  }

  [[nodiscard]] std::span<const Placement::Column> all() const { return std::span(lines_).first(count_); }

 private:
  std::array<Placement::Column, kMaxSide> lines_;
  int64_t count_;
};

/// Merges one box at a time. Its state is a matrix of bond indices by entries, and each step is a GEMM with the core
/// as the broadcast operand, which may have any strides.
class BoxMerger {
 public:
  BoxMerger(const Kernels& kernels, const Half& half, DType dtype, const Region& region)
      : kernels_(kernels), half_(half), dtype_(dtype), region_(region) {}

  void multiply_out(const Box& box) {
    rows_.start(region_.rows.begin);
    columns_.start(region_.columns.begin);
    entries_ = 1;
    state()[0] = 1;
    for (int s = 0; s < half_.count; ++s) {
      Half::Step step = half_.steps[s];
      const Range bond = s + 1 == half_.count ? region_.terms : Range{0, step.rank_to};
      step.data =
          advanced(step.data, dtype_,
                   bond.begin * step.to_stride + box.out[s].begin * step.out_stride + box.in[s].begin * step.in_stride);
      std::tie(step.rank_to, step.out_mode, step.in_mode) =
          std::tuple(bond.size(), box.out[s].size(), box.in[s].size());

      const bool in_fastest = s == 0 && prefers_in_fastest(step);
      if (s == 0) {
        copy_first(step, in_fastest);
      } else {
        multiply_by(step);
      }
      // Rows are listed by number, and columns as they lie in the state.
      const bool on_top = step.row_divisor > half_.steps[0].row_divisor;
      rows_.add_digit(box.out[s], step.row_divisor, entries_ * (in_fastest ? step.in_mode : 1), on_top);
      columns_.add_digit(box.in[s], step.column_divisor, entries_ * (in_fastest ? 1 : step.out_mode), true);
      entries_ *= step.out_mode * step.in_mode;
    }
  }

  /// Collects rows that are neighbours in the layout, and stores each such vector for all columns.
  void place(const FactorLayout& layout, float* to) {
    // Unless terms share strips, the first term's vectors serve them all.
    const int64_t repeats = layout.term_rows % layout.strip_rows == 0 ? region_.terms.size() : 1;
    Placement vector{.from = state(),
                     .to = to,
                     .rows = {},
                     .row_count = 0,
                     .columns = columns_.all(),
                     .terms = repeats,
                     .from_term_stride = entries_,
                     .to_term_stride = layout.offset(layout.cell.terms, 0, 0),
                     .strip_rows = layout.strip_rows,
                     .cell = layout.cell};
    int64_t& count = vector.row_count;
    const auto rows = rows_.all();
    for (int64_t term = 0; term < region_.terms.size(); term += repeats) {
      for (size_t row = 0; row < rows.size();) {
        const int64_t at = layout.offset(term, rows[row].to, 0);
        const int64_t lane = at % layout.strip_rows;
        if (count > 0 && (to + at != vector.to + count || lane == 0 || count == kernels_.traits.lanes)) {
          kernels_.place(vector);
          count = 0;
        }
        if (count == 0) vector.to = to + at;
        const int64_t full = std::min(kernels_.traits.lanes, count + layout.strip_rows - lane);
        do {
          vector.rows[count++] = static_cast<int32_t>(term * entries_ + rows[row++].from);
        } while (count < full && row < rows.size() && rows[row].to == rows[row - 1].to + 1);
      }
    }
    kernels_.place(vector);
  }

 private:
  float* state() { return states_[current_].data(); }

  /// Placing is fast if either rows or columns are neighbours in the state, and the first step decides which are.
  [[nodiscard]] bool prefers_in_fastest(const Half::Step& step) const {
    const bool rows_fill_vectors =
        step.row_divisor == 1 && step.out_stride == 1 && step.out_mode >= kernels_.traits.lanes;
    return step.in_mode > 1 && !rows_fill_vectors;
  }

  void copy_first(const Half::Step& step, bool in_fastest) {
    const Matrix term = in_fastest
                            ? Matrix{step.data, dtype_, step.out_mode, step.in_mode, step.out_stride, step.in_stride}
                            : Matrix{step.data, dtype_, step.in_mode, step.out_mode, step.in_stride, step.out_stride};
    const int64_t entries = term.rows * term.columns;
    // Where the terms are neighbours, one row of all of them is a transposition.
    if (step.to_stride == 1 && step.rank_to > 1 && term.columns > 1) {
      for (int64_t row = 0; row < term.rows; ++row) {
        kernels_.widen_to_pitch({advanced(term.data, dtype_, row * term.row_stride), dtype_, step.rank_to, term.columns,
                                 1, term.column_stride},
                                state() + row * term.columns, entries);
      }
      return;
    }
    for (int64_t to = 0; to < step.rank_to; ++to) {
      Matrix own = term;
      own.data = advanced(term.data, dtype_, to * step.to_stride);
      kernels_.widen(own, state() + to * entries);
    }
  }

  /// The new state is indexed by (bond, in digit, out digit, old entry).
  void multiply_by(const Half::Step& step) {
    const float* old_state = state();
    current_ = 1 - current_;
    const int64_t lanes = kernels_.traits.lanes;
    const int64_t bond_stride = entries_ * step.out_mode * step.in_mode;
    const int64_t room = dtype_ == DType::f32 ? kMaxCoreElements : kMaxBond / step.rank_from;
    const int64_t bonds = std::min(step.rank_to, room);
    const int64_t outs = std::min(step.out_mode, room / bonds);
    for (int64_t in = 0; in < step.in_mode; ++in) {
      for (int64_t out = 0; out < step.out_mode; out += outs) {
        for (int64_t to = 0; to < step.rank_to; to += bonds) {
          Half::Step piece = step;
          piece.data = advanced(step.data, dtype_, in * step.in_stride + out * step.out_stride + to * step.to_stride);
          piece.out_mode = std::min(outs, step.out_mode - out);
          piece.rank_to = std::min(bonds, step.rank_to - to);
          if (dtype_ != DType::f32) widen(piece);
          const int64_t rows = piece.rank_to * piece.out_mode;
          const Axis::Strides by_bond{piece.to_stride, bond_stride};
          const Axis::Strides by_out{piece.out_stride, entries_};
          // A tile's rows are neighbours in the core, so that they share cache lines.
          kernels_.gemm({.a = static_cast<const float*>(piece.data),
                         .b = old_state,
                         .c = state() + to * bond_stride + (in * step.out_mode + out) * entries_,
                         .rows = piece.to_stride < piece.out_stride && piece.rank_to > 1
                                     ? Axis{rows, piece.rank_to, by_bond, by_out}
                                     : Axis{rows, piece.out_mode, by_out, by_bond},
                         .strips = linear(ceil_div(entries_, lanes), {lanes, lanes}),
                         .depth = linear(step.rank_from, {piece.from_stride, entries_}),
                         .last_lanes = entries_ % lanes});
        }
      }
    }
  }

  /// Points a piece of a core, one in digit wide, to a copy in floats.
  void widen(Half::Step& piece) {
    const bool to_fastest = piece.to_stride < piece.from_stride;
    const int64_t size = piece.rank_from * piece.rank_to;
    for (int64_t out = 0; out < piece.out_mode; ++out) {
      const void* data = advanced(piece.data, dtype_, out * piece.out_stride);
      kernels_.widen(to_fastest
                         ? Matrix{data, dtype_, piece.rank_from, piece.rank_to, piece.from_stride, piece.to_stride}
                         : Matrix{data, dtype_, piece.rank_to, piece.rank_from, piece.to_stride, piece.from_stride},
                     &widened_[out * size]);
    }
    piece.data = widened_.data();
    piece.out_stride = size;
    piece.from_stride = to_fastest ? piece.rank_to : 1;
    piece.to_stride = to_fastest ? 1 : piece.rank_from;
  }

  const Kernels& kernels_;
  const Half& half_;
  DType dtype_;
  const Region& region_;
  Lines rows_, columns_;
  int64_t entries_ = 1;
  int current_ = 0;
  // The GEMM reads whole vectors, so a little past the last entry.
  alignas(64) std::array<std::array<float, kStateFloats + kMaxLanes>, 2> states_;
  std::array<float, kMaxBond> widened_;
};

/// Terms that lie apart in a lone core go a few at a time, so that a box keeps whole runs of memory. A single row or
/// column is one run however it is cut.
int64_t terms_at_once(const Half& half, const Region& region, const FactorLayout& layout) {
  constexpr int64_t kLeastTerms = 4;
  const Half::Step& step = half.steps[0];
  const int64_t rows = region.rows.size();
  const int64_t columns = region.columns.size();
  if (half.count != 1 || std::min(rows, columns) <= 1 || step.to_stride < std::max(step.out_stride, step.in_stride))
    return region.terms.size();
  const int64_t unit = layout.term_rows % layout.strip_rows == 0 ? layout.cell.terms : layout.strip_rows;
  return round_up(std::max(kLeastTerms, kStateFloats / 2 / (rows * columns)), unit);
}

}  // namespace

void merge(const Kernels& kernels, const Half& half, DType dtype, const Region& region, const FactorLayout& layout,
           float* to) {
  const int64_t terms = terms_at_once(half, region, layout);
  for (int64_t done = 0; done < region.terms.size(); done += terms) {
    Region part = region;
    part.terms = {region.terms.begin + done, std::min(region.terms.end, region.terms.begin + done + terms)};
    BoxMerger merger(kernels, half, dtype, part);
    BoxSplitter(half, part, kStateFloats, kMaxSide, [&](const Box& box) {
      merger.multiply_out(box);
      merger.place(layout, to + layout.offset(done, 0, 0));
    }).run();
  }
}

}  // namespace ttfuse::cpu
