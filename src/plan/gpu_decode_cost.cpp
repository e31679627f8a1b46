// The decode kernel, on a pack or, as the chain tactic, on the cores.
#include "plan/gpu_costs.hpp"
#include "tt/cut.hpp"

namespace ttfuse {
namespace {

/// The fewest of at most `most` workers that finish `jobs` as early as `most` would.
int workers_for(int64_t jobs, int64_t most) { return static_cast<int>(ceil_div(jobs, ceil_div(jobs, most))); }

/// Tensor-core cycles for a warp's unit of two terms.
double unit_cycles(const GpuCase& c, const Tiling& t, int element_bytes) {
  const double products = t.tokens * t.j * (t.k + t.n) * element_bytes / 256.0;
  return products * c.fit.decode_mma * (element_bytes == 4 ? c.fit.decode_float_scale : 1) * kH100MmaSyncRate /
         c.gpu.mma_sync_rate;
}

double decode_us(const GpuCase& c, const Tiling& t, int64_t blocks, int most_warps) {
  const GpuCalibration& fit = c.fit;
  const Factoring& f = c.factors;
  const int64_t sms = c.gpu.sms_in_clusters.at(t.split);
  const int64_t pairs = ceil_div(ceil_div(f.terms, 2), t.split);
  const int64_t k_chunks = ceil_div(f.k, t.k);
  const int64_t j_chunks = ceil_div(f.j, t.j);
  const int64_t term_warps = t.warps / (t.k_warps * t.j_warps);
  const double units = real(pairs * k_chunks * j_chunks);
  const double rounds =
      real(ceil_div(pairs, term_warps) * ceil_div(k_chunks, t.k_warps) * ceil_div(j_chunks, t.j_warps));

  // What an SM's blocks add up, since they share its units.
  const double size = c.element_bytes();
  const double distinct_bytes = size * real(2 * pairs * (t.m * f.k + t.n * f.j) + t.tokens * f.k * f.j);
  const double x_bytes = size * t.tokens * t.j * t.k;
  const double factor_bytes = size * 2 * (t.m * t.k + t.n * t.j);
  const double read_bytes = units * factor_bytes +
                            fit.decode_x_weight * c.x_misalignment() * real(term_warps * k_chunks * j_chunks) * x_bytes;
  const double values = t.tokens * t.m * t.n;
  const double unit = unit_cycles(c, t, c.element_bytes());
  const double shared = overlapped(fit.decode_l2_scale * distinct_bytes / c.l2_share(std::min(blocks, sms)),
                                   read_bytes * fit.decode_l1_byte) +
                        units * unit * fit.decode_mma_exposed +
                        t.warps * (fit.decode_warp + values * fit.decode_reduce);

  // What a warp waits for, which other blocks can hide.
  const double waiting =
      rounds * (fit.decode_round + fit.decode_unit_latency * unit +
                fit.decode_load_latency * (x_bytes * c.x_misalignment() + factor_bytes)) +
      (fit.decode_store + values * (t.split > 1 ? fit.decode_send : 0)) * (1 + (t.warps > 8 ? fit.decode_wide_sum : 0));
  const int64_t crowd = ceil_div(blocks, sms);
  const double waves = real(ceil_div(crowd, most_warps / t.warps));
  const double cycles =
      (1 + fit.decode_crowd * real(crowd - 1)) * shared + waves * waiting + (waves - 1) * fit.decode_wave;
  const double pack_us = size * real(2 * pairs * (f.m * f.k + f.n * f.j)) / c.gpu.memory_bytes_per_us;
  return fit.decode_launch_us + (t.split > 1 ? fit.decode_cluster_us : 0) + fit.decode_block_us * real(blocks) +
         overlapped(c.us(cycles), c.activations_us() + pack_us);
}

}  // namespace

void for_each_decode_plan(const GpuCase& c, const PackLayout& pack, const Visitor<Plan>& visit) {
  const Factoring& f = c.factors;
  const int64_t pairs = ceil_div(f.terms, 2);
  for (const Tile tile : c.has_device_ranks() ? std::span<const Tile>(kDeviceRankDecodeTiles) : kDecodeTiles) {
    Tiling t{.tokens = tile.tokens, .m = kDecodeRows, .n = tile.n, .j = tile.j, .k = tile.depth / c.element_bytes()};
    const bool is_half_empty =
        t.tokens / 2 >= c.problem.tokens || t.n / 2 >= pack.padded_n || (tile.depth > 64 && t.k / 2 >= f.k);
    const int64_t groups = ceil_div(c.problem.tokens, t.tokens);
    if (pack.padded_j % t.j != 0 || is_half_empty || !c.allows(tile) || ceil_div(f.n, t.n) > kMaxGridSide) continue;
    t.lanes = static_cast<int>(groups);
    const int most_warps = max_decode_warps(tile, c.element_bytes());
    for (t.split = 1; t.split <= std::min<int64_t>(kMaxSplit, pairs); t.split *= 2) {
      const int64_t blocks = ceil_div(f.m, t.m) * ceil_div(f.n, t.n) * groups * t.split;
      if (t.split > 1 && blocks > 2 * int64_t{c.gpu.sms_in_clusters.at(t.split)}) break;
      t.warps = 0;
      for (int allowed = kLeastDecodeWarps; allowed <= most_warps; allowed *= 2) {
        // Columns go first, as a warp that keeps its columns loads x once.
        t.j_warps = workers_for(ceil_div(f.j, t.j), allowed);
        t.k_warps = workers_for(ceil_div(f.k, t.k), allowed / t.j_warps);
        const int column_warps = t.j_warps * t.k_warps;
        const int warps = column_warps * std::max(workers_for(ceil_div(pairs, t.split), allowed / column_warps),
                                                  ceil_div(kLeastDecodeWarps, column_warps));
        if (std::exchange(t.warps, warps) == warps || !c.fits(decode_smem_bytes(t))) continue;
        visit(c.plan(Tactic::decode, t, decode_us(c, t, blocks, most_warps), decode_smem_bytes(t)));
      }
    }
  }
}

void for_each_chain_plan(const GpuCase& c, const Visitor<Plan>& visit) {
  const Factoring& f = c.factors;
  const auto merge =
      MergeSmem::of_chain(std::min(c.problem.shape.full_rank(), c.problem.rank), std::ssize(c.problem.shape.cores()));
  Tiling t{.tokens = kChainTile.tokens, .m = kDecodeRows, .n = kChainTile.n, .j = kChainTile.j, .warps = kChainWarps};
  // Merging a term costs nearly as much as merging all of them, so the slabs shrink before the terms are divided.
  int64_t room = 0;
  for (int64_t most = 32; most >= 1 && room < f.terms; most /= 2) {
    t.k = 16 * workers_for(ceil_div(f.k, 16), 2 * most);
    t.slab = 16 * workers_for(ceil_div(f.j, 16), most);
    room = (static_cast<int64_t>(c.gpu.smem_bytes) - ChainSmem(merge, t).total) /
           (int64_t{8} * (t.m * t.k + t.n * t.slab)) * 2;
  }
  if (room < 1) return;
  t.stages = workers_for(f.terms, room);
  const int64_t patches = ceil_div(f.m, t.m) * ceil_div(f.n, t.n);
  const int64_t groups = ceil_div(c.problem.tokens, t.tokens);
  t.lanes = static_cast<int>(std::clamp<int64_t>(c.gpu.sm_count / patches, 1, groups));

  const auto merge_cycles = [&](int entries, Side side) {
    return entries * c.merge_work(side) / c.fit.merge_rate +
           real(ceil_div(entries, merge.entries)) * c.fit.merge_step_us * c.gpu.clock_mhz;
  };
  const int64_t k_slabs = ceil_div(f.k, t.k);
  const int64_t outer_rounds = ceil_div(f.terms, t.stages) * ceil_div(f.j, t.slab);
  const double merging = real(outer_rounds) * (real(k_slabs) * merge_cycles(t.m * t.k, f.first) +
                                               merge_cycles(t.n * t.slab, opposite(f.first)));
  const double units = real(ceil_div(f.terms, 2) * ceil_div(f.k, 16) * ceil_div(f.j, t.j));
  const double contracting =
      units * unit_cycles(c, {.tokens = t.tokens, .n = t.n, .j = t.j, .k = 16}, 4) + c.fit.decode_wave;
  const double passes = real(ceil_div(groups, t.lanes));
  const double cycles = (outer_rounds * k_slabs > 1 ? passes : 1) * merging + passes * contracting;
  visit(c.plan(Tactic::chain, t, c.fit.chain_launch_us + c.us(cycles * real(ceil_div(patches, c.gpu.sm_count))),
               ChainSmem(merge, t).total));
}

}  // namespace ttfuse
