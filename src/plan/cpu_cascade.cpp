#include "plan/cpu_cascade.hpp"

#include <cmath>

#include "plan/cpu_costs.hpp"

namespace ttfuse {
namespace {

using Step = CascadePack::Step;

/// Calls `visit(step, count)` for each core but the first, with the number of vectors that meet each column of the
/// step's matrix, for one vector of F's rows and `j` columns of x.
void for_each_inner_step(const CascadePack& pack, int64_t j, const auto& visit) {
  int64_t vectors = j;
  for (auto step = pack.steps().rbegin(); step + 1 != pack.steps().rend(); ++step) {
    vectors /= step->core.in_mode;
    visit(*step, vectors);
    vectors *= step->core.out_mode;
  }
}

/// The columns of x that share a value of the first core's input.
int64_t columns_per_input(const CascadePack& pack, const Factoring& f) { return f.j / pack.steps()[0].core.in_mode; }

/// The largest intermediate of those columns, for one row of F.
int64_t values_per_input(const CascadePack& pack, const Factoring& f) {
  int64_t most = columns_per_input(pack, f) * f.terms;
  for_each_inner_step(pack, columns_per_input(pack, f),
                      [&](const Step& step, int64_t vectors) { most = std::max(most, vectors * step.rows()); });
  return most;
}

double cycles_of(const CpuWork& work, const CascadePack& pack, const Tiling& tiling) {
  constexpr int64_t kL1Floats = 12288;
  const CpuTraits& traits = work.traits;
  const Factoring& f = work.factors;
  const int64_t per_cell = traits.values_per_cell(work.dtype);
  const int64_t strips = tiling.m / traits.lanes;
  const int64_t inputs = tiling.j / columns_per_input(pack, f);
  const bool leaves_l1 = 2 * inputs * values_per_input(pack, f) * tiling.tokens * tiling.m > kL1Floats;
  // Between two products, each vector is paired and may pass through L2.
  const double per_vector = (per_cell == 2 ? 1.3 : 0.0) + (leaves_l1 ? 1.5 : 0.0);
  const auto product = [&](int64_t rows, int64_t vectors, int64_t depth) {
    return gemm_cycles(traits, rows, vectors, ceil_div(depth, per_cell)) +
           per_vector * static_cast<double>(vectors * depth);
  };

  double chunk = blocks_of(f.k, tiling.slab) * gemm_cycles(traits, int64_t{tiling.tokens} * tiling.j, f.terms * strips,
                                                           ceil_div(tiling.slab, per_cell));
  for_each_inner_step(pack, int64_t{tiling.tokens} * tiling.j, [&](const Step& step, int64_t vectors) {
    chunk += product(step.rows(), vectors * strips, step.depth());
  });
  const CoreShape& outer = pack.steps()[0].core;
  chunk += product(outer.out_mode, f.n / outer.out_mode * tiling.tokens * strips, inputs * outer.rank_right);
  chunk += cycles_per_streamed_cell(pack.cells) * static_cast<double>(pack.cells) / blocks_of(work.padded_m, tiling.m);
  return static_cast<double>(work.tokens) * output_cycles(traits, f, false) +
         blocks_of(work.tokens, tiling.tokens) * blocks_of(work.padded_m, tiling.m) * blocks_of(f.j, tiling.j) * chunk;
}

}  // namespace

double multiply_adds_of(const CascadePack& pack, const Factoring& f) {
  const CoreShape& outer = pack.steps()[0].core;
  double for_each_row = static_cast<double>(f.j * f.terms) * static_cast<double>(f.k) +
                        static_cast<double>(f.n * outer.in_mode) * static_cast<double>(outer.rank_right);
  for_each_inner_step(pack, f.j, [&](const Step& step, int64_t vectors) {
    for_each_row += static_cast<double>(vectors) * static_cast<double>(step.core.elements());
  });
  return for_each_row * static_cast<double>(f.m);
}

TimedTiling best_cascade_tiling(const CpuWork& work, const CascadePack& pack) {
  const Factoring& f = work.factors;
  const int64_t lanes = work.traits.lanes;
  const int64_t per_cell = work.traits.values_per_cell(work.dtype);
  const CoreShape& outer = pack.steps()[0].core;
  const int64_t columns = columns_per_input(pack, f);
  // A chunk of the last sum starts on a cell.
  const int64_t unit = std::min(outer.in_mode, outer.rank_right % per_cell == 0 ? 1 : per_cell);

  TimedTiling best{{}, INFINITY};
  for (const int64_t strips : {kCpuTileStrips, 1}) {
    const int64_t m = even_block(work.padded_m, strips * lanes, lanes);
    const int64_t most_inputs =
        std::min(kCpuCascadeFloats / (m * values_per_input(pack, f)), kCpuInputFloats / (columns * 2));
    const int64_t most_tokens = std::min(work.tokens, kCpuSumFloats / (m * f.n));
    if (most_tokens == 0) continue;
    // With one token and one strip, only chunks are left for threads to share.
    const int64_t widest = work.tokens == 1 && work.padded_m == lanes ? ceil_div(outer.in_mode, 2) : outer.in_mode;
    for (int64_t room = most_inputs; room >= unit; room /= 2) {
      const int64_t inputs = even_block(outer.in_mode, std::min(room, widest), unit);
      const int64_t tokens = even_block(work.tokens, std::min(most_tokens, room / inputs), 1);
      const int64_t slab_limit = std::min(kMaxCpuDepth * per_cell, kCpuInputFloats / (tokens * inputs * columns));
      const Tiling tiling{.tokens = static_cast<int>(tokens),
                          .m = static_cast<int>(m),
                          .n = static_cast<int>(f.n),
                          .j = static_cast<int>(inputs * columns),
                          .slab = static_cast<int>(even_block(f.k, slab_limit / 2 * 2, 2)),
                          .stages = static_cast<int>(f.terms)};
      if (const double cycles = cycles_of(work, pack, tiling); cycles < best.cycles) best = {tiling, cycles};
    }
  }
  return best;
}

}  // namespace ttfuse
