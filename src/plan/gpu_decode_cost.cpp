// The decode kernel, on a pack or, as the chain tactic, on the cores.
#include "plan/gpu_costs.hpp"
#include "tt/cut.hpp"

namespace ttfuse {
namespace {

/// The operands as the kernel holds them.
struct Held {
  int64_t padded_k, padded_j, element_bytes;
  int64_t extra_smem = 0;
  double merge_cycles = 0;  ///< For all of a block's factors.
};

int64_t smem_bytes(const GpuCase& c, const Held& held, const Tiling& t) {
  return DecodeSmem(held.padded_k, c.factors.first, held.element_bytes, t).extra + held.extra_smem;
}

/// Sets the slab and the stages: all of j and all the terms, or as few rounds as shared memory allows.
bool fit_rounds(const GpuCase& c, const Held& held, Tiling& t) {
  const int64_t terms = ceil_div(c.factors.terms, t.split);
  for (int64_t chunks = std::min<int64_t>(held.padded_j / t.j, 256); chunks > 0; chunks /= 2) {
    t.slab = static_cast<int>(chunks * t.j);
    t.stages = 0;
    const int64_t room = (static_cast<int64_t>(c.gpu.smem_bytes) - smem_bytes(c, held, t)) /
                         (held.element_bytes * (t.m * held.padded_k + int64_t{t.n} * t.slab));
    if (room >= std::min<int64_t>(terms, chunks > 1 ? 4 : 1)) {
      t.stages = static_cast<int>(ceil_div(terms, ceil_div(terms, room)));
      return true;
    }
  }
  return false;
}

double predicted_us(const GpuCase& c, const Held& held, const Tiling& t, int64_t patches) {
  const GpuCalibration& fit = c.fit;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t blocks = patches * t.lanes * t.split;
  const int64_t sms = c.gpu.sms_in_clusters.at(t.split);
  const int64_t terms = ceil_div(c.factors.terms, t.split);
  const int64_t slabs = ceil_div(held.padded_j, t.slab);
  const double rounds = real(slabs * ceil_div(terms, t.stages));
  const double passes = real(ceil_div(ceil_div(c.problem.tokens, t.tokens), t.lanes));
  const double factor_loads = rounds > 1 ? passes : 1;

  // What an SM's blocks add up, since they share its units.
  const double factor_bytes = real(held.element_bytes * terms * (slabs * t.m * held.padded_k + t.n * held.padded_j));
  const double x_bytes = real(held.element_bytes * t.tokens * held.padded_k * held.padded_j);
  const double loading = (factor_loads * factor_bytes + passes * x_bytes) / c.l2_share(std::min(blocks, sms));
  const int64_t units = ceil_div(terms, 2) * (held.padded_j / t.j);
  const double k_steps = real(held.padded_k * held.element_bytes) / 32;
  const double second_loads = real(t.j * held.element_bytes * t.n) / 256;
  const double brick_loads = k_steps * (1 + t.tokens * t.j / 16.0) + second_loads;
  const double mma = fit.decode_mma * (held.element_bytes == 4 ? fit.decode_float_scale : 1);
  const double unit =
      overlapped(brick_loads * fit.decode_brick_load, t.tokens * (k_steps * t.j / 8 + second_loads) * mma);
  const double storing = fit.decode_store * t.warps * t.tokens * t.n;
  const double shared = loading + factor_loads * held.merge_cycles + passes * (real(units) * unit + storing);

  // What a warp waits for, which other blocks can hide.
  const double issuing = (factor_loads * fit.decode_piece * factor_bytes / 1024 +
                          passes * fit.decode_x_piece * c.x_misalignment() * x_bytes / 512 / std::sqrt(t.tokens)) /
                         t.warps;
  const double chained =
      real(ceil_div(units, t.warps)) * (fit.decode_unit_latency + k_steps * fit.decode_step_latency + unit);
  const double drained =
      fit.decode_store_latency * real(ceil_div(2 * t.tokens * t.n, 32 * t.warps)) * std::sqrt(t.warps);
  const double waiting = issuing + passes * (chained + drained) + (passes * rounds - 1) * fit.decode_round;

  const int64_t crowd = ceil_div(blocks, sms);
  const int64_t at_once = std::clamp<int64_t>(static_cast<int64_t>(c.gpu.smem_bytes) / smem_bytes(c, held, t), 1,
                                              kMaxDecodeWarps / t.warps);
  const double waves = real(ceil_div(crowd, at_once));
  const double cycles = real(crowd) * shared + waves * waiting + (waves - 1) * fit.decode_round;
  return fit.decode_launch_us + (t.split > 1 ? fit.decode_cluster_us : 0) + fit.decode_warp_us * t.warps +
         fit.decode_block_us * real(blocks) + overlapped(c.us(cycles), c.activations_us());
}

void for_each_tiling(const GpuCase& c, Tactic tactic, Tile tile, const Held& held, const Visitor<Plan>& visit) {
  const int64_t patches = ceil_div(c.factors.m, kDecodeRows) * ceil_div(c.factors.n, tile.n);
  const int64_t groups = ceil_div(c.problem.tokens, tile.tokens);
  for (int split = 1; split <= std::min<int64_t>(kMaxSplit, c.factors.terms); split *= 2) {
    const int64_t sms = c.gpu.sms_in_clusters.at(split);
    // A cluster sums one patch a launch.
    if (split > 1 && patches * groups * split > 2 * sms) return;
    for (int warps = 4; warps <= kMaxDecodeWarps; warps *= 2) {
      Tiling t{.tokens = tile.tokens, .m = kDecodeRows, .n = tile.n, .j = tile.j, .warps = warps, .split = split};
      if (!fit_rounds(c, held, t)) continue;
      const int64_t smem = smem_bytes(c, held, t);
      const int64_t at_once = std::min<int64_t>(static_cast<int64_t>(c.gpu.smem_bytes) / smem, kMaxDecodeWarps / warps);
      t.lanes = static_cast<int>(split > 1 ? groups : std::clamp<int64_t>(sms * at_once / patches, 1, groups));
      visit(c.plan(tactic, t, predicted_us(c, held, t, patches), smem));
    }
  }
}

}  // namespace

void for_each_decode_plan(const GpuCase& c, const PackLayout& pack, const Visitor<Plan>& visit) {
  for (const Tile tile : kDecodeTiles) {
    if (pack.padded_j % tile.j != 0 || tile.tokens / 2 >= c.problem.tokens || tile.n / 2 >= pack.padded_n) continue;
    for_each_tiling(c, Tactic::decode, tile, {pack.padded_k, pack.padded_j, c.element_bytes()}, visit);
  }
}

void for_each_chain_plan(const GpuCase& c, const Visitor<Plan>& visit) {
  const Tile tile = kChainTiles[0];
  const Factoring& f = c.factors;
  const MergeSmem merge(std::min(c.problem.shape.full_rank(), c.problem.rank), std::ssize(c.problem.shape.cores()));
  const double work = static_cast<double>(kDecodeRows * f.k) * c.merge_work(f.first) +
                      static_cast<double>(tile.n * f.j) * c.merge_work(opposite(f.first));
  const Held rounded{round_up(f.k, 16), round_up(f.j, 16), sizeof(float), merge.total};
  const auto batches =
      static_cast<double>(ceil_div(kDecodeRows * rounded.padded_k + tile.n * rounded.padded_j, merge.entries));
  Held held = rounded;
  held.merge_cycles = work / c.fit.merge_rate + batches * c.fit.merge_step_us * c.gpu.clock_mhz;
  for_each_tiling(c, Tactic::chain, tile, held, visit);
}

}  // namespace ttfuse
