#include "plan/cpu_tiling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "plan/cpu_costs.hpp"

namespace ttfuse {
namespace {

/// Steps of one sum: enough to hide the stores at its end, while three strips of that depth still fit in L1.
constexpr int64_t kDepth = 128;
/// Rows that share one pass over a factor. More gain nothing, and push the intermediate out of L1.
constexpr int64_t kReuse = 64;
constexpr int64_t kFewTokens = 8;

Tiling fit_tiling(const CpuWork& work, int64_t m, int64_t depth) {
  const auto [lanes, tile_rows, bf16_dot] = work.traits;
  const Factoring& f = work.factors;
  const int64_t per_cell = work.traits.values_per_cell(work.dtype);
  // A chunk of terms starts on a strip of F.
  const int64_t term_unit = std::min(f.terms, lanes / std::gcd(work.padded_m, lanes));
  const int64_t factor_floats = work.merges_on_the_fly ? kCpuFactorFloats : std::numeric_limits<int32_t>::max();

  int64_t j_limit = std::min(
      {kMaxCpuDepth, kCpuIntermediateFloats / round_up(term_unit * m, lanes), factor_floats / (term_unit * lanes)});
  // Where terms share strips, threads can divide neither m nor a unit of terms. With few tokens, that leaves j.
  if (term_unit > 1 && work.tokens < kFewTokens) j_limit = std::min(j_limit, kDepth * per_cell / 2 / term_unit);
  const int64_t j = even_block(f.j, j_limit, tile_rows);
  const int64_t term_limit = std::min({ceil_div(depth * per_cell, j), (kCpuIntermediateFloats / j / lanes * lanes) / m,
                                       factor_floats / (lanes * std::max(j, m))});
  const int64_t terms = even_block(f.terms, term_limit, term_unit);
  const int64_t width = round_up(terms * m, lanes);

  const bool along_m = vectors_along_m(work.traits, f, work.padded_m);
  const int64_t padded_n = along_m ? f.n : round_up(f.n, lanes);
  const int64_t sharing = along_m ? j : std::min(j, m);
  int64_t token_limit = work.merges_on_the_fly ? kMaxCpuDepth : ceil_div(kReuse, sharing);
  token_limit = std::min({token_limit, kCpuIntermediateFloats / (j * width), kCpuSumFloats / (m * lanes)});
  // Blocks along n repeat the first GEMM, unless its whole result stays at hand.
  if (terms < f.terms || j < f.j) {
    token_limit = std::min(token_limit, std::max(kCpuSumFloats / (m * padded_n), ceil_div(tile_rows, sharing)));
  }
  const int64_t tokens = even_block(work.tokens, token_limit, token_limit >= tile_rows ? tile_rows : 1);

  const int64_t n_limit = std::min(kCpuSumFloats / (tokens * m), factor_floats / (terms * j) / lanes * lanes);
  // Floats are read in place.
  const int64_t input_floats = work.dtype == DType::f32 ? std::numeric_limits<int32_t>::max() : kCpuInputFloats;
  const int64_t slab_limit = std::min({kMaxCpuDepth * per_cell, input_floats / (tokens * j), factor_floats / width});
  return {.tokens = static_cast<int>(tokens),
          .m = static_cast<int>(m),
          .n = static_cast<int>(even_block(padded_n, n_limit, lanes)),
          .j = static_cast<int>(j),
          .slab = static_cast<int>(even_block(f.k, slab_limit / 2 * 2, 2)),
          .stages = static_cast<int>(terms)};
}

double cycles_of(const CpuWork& work, const Tiling& tiling) {
  constexpr double kMergeCyclesPerCell = 0.5;
  const CpuTraits& traits = work.traits;
  const Factoring& f = work.factors;
  const auto [tokens, m, n, j, slab, terms] =
      std::array<int64_t, 6>{tiling.tokens, tiling.m, tiling.n, tiling.j, tiling.slab, tiling.stages};
  const int64_t per_cell = traits.values_per_cell(work.dtype);
  const double per_factor_cell = work.merges_on_the_fly
                                     ? kMergeCyclesPerCell * static_cast<double>(per_cell)
                                     : cycles_per_streamed_cell(CpuPack(traits, work.dtype, f, work.padded_m).cells());

  const int64_t strips = ceil_div(terms * m, traits.lanes);
  const int64_t first_depth = ceil_div(slab, per_cell);
  const double first = blocks_of(f.k, slab) * (gemm_cycles(traits, tokens * j, strips, first_depth) +
                                               per_factor_cell * static_cast<double>(terms * m * first_depth));

  const bool along_m = vectors_along_m(traits, f, work.padded_m);
  const CellShape cell = second_cell(per_cell, work.padded_m, f.j);
  const int64_t second_depth = ceil_div(terms, cell.terms) * ceil_div(j, cell.columns);
  const double second =
      (along_m ? gemm_cycles(traits, n, tokens * m / traits.lanes, second_depth)
               : gemm_cycles(traits, tokens * std::min(m, f.m), ceil_div(n, traits.lanes), second_depth)) +
      per_factor_cell * static_cast<double>(round_up(n, traits.lanes) * second_depth);

  const double chunks = blocks_of(f.terms, terms) * blocks_of(f.j, j);
  const double repeats = chunks > 1 ? static_cast<double>(ceil_div(f.n, n)) : 1;
  const bool gathers = along_m != (f.first == Side::right) && std::min(f.m, f.n) > 1;
  const double output = static_cast<double>(work.tokens) * output_cycles(traits, f, gathers);
  return output + blocks_of(work.tokens, tokens) * blocks_of(work.padded_m, m) * chunks *
                      (first * repeats + second * blocks_of(f.n, n));
}

}  // namespace

TimedTiling best_cpu_tiling(const CpuWork& work) {
  const int64_t lanes = work.traits.lanes;
  TimedTiling best{{}, INFINITY};
  const auto consider = [&](const Tiling& tiling) {
    const double cycles = cycles_of(work, tiling);
    if (cycles < best.cycles) best = {tiling, cycles};
  };
  for (const int64_t strips : {2 * kCpuTileStrips, kCpuTileStrips, 1}) {
    const bool terms_share_strips = work.padded_m % lanes != 0;
    const int64_t m = terms_share_strips ? work.padded_m : even_block(work.padded_m, strips * lanes, lanes);
    const Tiling tiling = fit_tiling(work, m, kDepth);
    consider(tiling);
    if (tiling.n < work.factors.n) consider(fit_tiling(work, m, 8 * kDepth));
    if (terms_share_strips) break;
  }
  return best;
}

}  // namespace ttfuse
