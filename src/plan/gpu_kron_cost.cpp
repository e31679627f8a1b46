#include "plan/gpu_code_tiles.hpp"
#include "plan/gpu_costs.hpp"

namespace ttfuse {
namespace {

/// The 8-bit kernels' own costs on an H100, in cycles.
constexpr double kEncodePass = 400;
constexpr double kEncodeByte = 0.05;
/// For each column of an integer intermediate, on its way to INT8 or to BF16.
constexpr double kNarrowColumn = 0.55, kWidenColumn = 0.4;
/// Accuracy is not given up for a gain that may be the model's own error.
constexpr double kLeastCodedGain = 1.04;

/// Whether the kernel has a loop for this depth alone.
bool has_own_loop(const GpuCase& c, const PackLayout& pack, const Tiling& t) {
  if (pack.padded_j != t.j) return false;
  if (c.compute) return t.j == 16 ? pack.padded_k == 256 : pack.padded_k <= 128;
  return t.intermediates == 2 && (pack.padded_k == 64 || (pack.padded_k == 32 && t.j <= 32));
}

/// Tensor-core cycles for one warpgroup's two products over one chunk of j.
double step_cycles(const GpuCase& c, const PackLayout& pack, const Tiling& t) {
  const double width = t.tokens * t.j;
  const double k = static_cast<double>(pack.padded_k);
  if (!c.uses_wgmma()) {
    const double products = kKronRows * width * (k + t.n) / c.gpu.mma_sync_rate;
    // Each of the four warps reads all of x and S, at 128 bytes a cycle.
    const double reads = c.element_bytes() * (k * (16 + width) + t.j * t.n) / 32;
    if (c.problem.dtype == DType::f32) return c.fit.kron_float_reads * reads + c.fit.kron_float_scale * products;
    return c.fit.kron_mma_sync_reads * reads + c.fit.kron_mma_sync_scale * products;
  }
  // A wgmma takes half a cycle a column, unless reading its operands from shared memory takes longer.
  const double first = std::max(width / 2, c.fit.kron_narrow_first * (16 + width / 4));
  const double second = std::max(t.n / 2.0, c.fit.kron_least_second);
  const auto [first_bytes, second_bytes] = c.operand_bytes();
  const bool is_int8 = c.compute && c.compute->first == Format::int8;
  const double narrowing = is_int8 ? (second_bytes == 1 ? kNarrowColumn : kWidenColumn) * width : 0;
  return c.fit.kron_mma_scale * (k * first * first_bytes + width * second * second_bytes) / 32 +
         c.fit.kron_step_overhead + narrowing;
}

double predicted_us(const GpuCase& c, const PackLayout& pack, const Tiling& t, const KronSmem& smem, int64_t patches) {
  const GpuCalibration& fit = c.fit;
  const int64_t blocks = patches * t.lanes * t.split;
  const int64_t sms = c.gpu.sms_in_clusters.at(t.split);
  const double l2_rate = c.l2_share(std::min(blocks, sms));
  const int64_t groups_a_block = ceil_div(ceil_div(c.problem.tokens, t.tokens), t.lanes);
  const int64_t terms = ceil_div(c.factors.terms, t.split);
  const double steps = real(terms * (pack.padded_j / t.j));
  const auto x_bytes = static_cast<double>(smem.x_bytes);
  const bool streams = terms > t.stages || c.has_device_ranks();

  const double step = step_cycles(c, pack, t);
  const double ring =
      streams ? static_cast<double>(terms) * fit.kron_shallow_ring / std::pow(t.stages - t.intermediates, 2) : 0;
  const bool is_y_aligned = (c.factors.first == Side::left ? c.factors.n : c.factors.m) * c.element_bytes() % 16 == 0;
  const double store = is_y_aligned ? fit.kron_store : fit.kron_unaligned_store;
  const double edges =
      fit.kron_pass + t.tokens * t.n * (t.split > 1 ? fit.kron_send + fit.kron_receive / t.split : store) +
      x_bytes * fit.kron_load * c.x_misalignment() + (c.compute ? kEncodePass + x_bytes * kEncodeByte : 0);
  const double least_step = has_own_loop(c, pack, t) ? fit.kron_least_own_step : fit.kron_least_step;
  const auto pass = [&](double groups, bool is_first) {
    const double unhidden = !is_first && t.x_buffers == 1 && !c.compute ? fit.kron_single_buffer : 0;
    const double gap = t.intermediates == 1 ? fit.kron_step_gap : fit.kron_overlapped_gap;
    const double alone = steps * overlapped(step + gap, least_step) + edges + unhidden + ring;
    // The groups drift into step, so some of one group's waiting is never filled by the others.
    const double together =
        groups * (steps * step + edges * fit.kron_exposed) + fit.kron_lockstep * (alone - steps * step);
    const double loaded = groups * x_bytes + (streams || is_first ? static_cast<double>(terms * smem.stage_bytes) : 0);
    return overlapped(std::max(alone, together), loaded / l2_rate);
  };
  const int warpgroups = t.warps / 4;
  const int64_t later_groups = std::max<int64_t>(groups_a_block - warpgroups, 0);
  const int64_t full_passes = later_groups / warpgroups;
  const auto first_groups = static_cast<double>(groups_a_block - later_groups);
  double cycles = (first_groups * x_bytes + static_cast<double>(smem.stage_bytes)) / l2_rate + pass(first_groups, true);
  if (full_passes > 0) cycles += static_cast<double>(full_passes) * pass(warpgroups, false);
  if (later_groups % warpgroups > 0) cycles += pass(static_cast<double>(later_groups % warpgroups), false);

  return fit.kron_launch_us + (t.split > 1 ? fit.kron_cluster_us : 0) + fit.kron_warp_us * t.warps +
         overlapped(c.us(cycles * (t.split > 1 && blocks > sms ? fit.kron_sharing : real(ceil_div(blocks, sms)))),
                    fit.kron_memory_scale * c.activations_us());
}

/// Completes a tiling whose tile, warps and split are set.
void offer(const GpuCase& c, const PackLayout& pack, Tiling t, const Visitor<Plan>& visit) {
  const int64_t patches = ceil_div(c.factors.m, t.m) * ceil_div(c.factors.n, t.n);
  const int64_t groups = ceil_div(c.problem.tokens, t.tokens);
  const int64_t one_pass_lanes = ceil_div(groups, t.warps / 4);
  int64_t most_lanes = c.gpu.sms_in_clusters.at(t.split) / (patches * t.split);
  auto smem_limit = static_cast<int64_t>(c.gpu.smem_bytes);
  // Two small blocks on an SM hide each other's waits, as two warpgroups would.
  if (t.split > 1 && one_pass_lanes > most_lanes && t.warps == 4 && c.uses_wgmma() &&
      max_warpgroups(tile_of(t), true) > 2) {
    most_lanes = 2 * int64_t{c.gpu.sms_in_clusters.at(t.split)} / (patches * t.split);
    smem_limit = smem_limit / 2 - 1024;
  }
  // A cluster sums one patch a launch.
  if ((t.split > 1 && one_pass_lanes > most_lanes) || patches > kMaxGridSide) return;
  t.lanes = static_cast<int>(std::clamp<int64_t>(most_lanes, 1, one_pass_lanes));
  // With device-side ranks the terms always stream, so stages beyond one rank's terms serve the next pass.
  const int64_t terms = c.has_device_ranks() ? kMaxStages : ceil_div(c.factors.terms, t.split);
  const auto smem_now = [&] { return KronSmem(pack, c.element_bytes(), c.operand_bytes(), t); };
  // An 8-bit kernel's buffer is free for the next tokens once it is encoded.
  for (t.x_buffers = 1; t.x_buffers <= (t.lanes < one_pass_lanes && !c.compute ? 2 : 1); ++t.x_buffers) {
    t.stages = 0;
    const KronSmem bare = smem_now();
    const int64_t room = (smem_limit - bare.total) / bare.stage_bytes;
    t.stages = static_cast<int>(std::min({room, terms, int64_t{kMaxStages}}));
    // Aligning what follows the stages can cost one of them.
    if (smem_now().total > smem_limit) --t.stages;
    if (t.stages < std::min<int64_t>(terms, 1 + t.intermediates)) return;
    const KronSmem smem = smem_now();
    const double us = predicted_us(c, pack, t, smem, patches) * (c.compute ? kLeastCodedGain : 1);
    visit(c.plan(Tactic::kron, t, us, smem.total));
  }
}

}  // namespace

std::span<const Tile> kron_tiles(const GpuCase& c) {
  using Tiles = std::span<const Tile>;
  if (c.compute && c.compute->second) return kCodedTiles;
  if (c.compute) return c.compute->first == Format::int8 ? Tiles(kInt8ThenWideTiles) : kFp8ThenWideTiles;
  if (!c.uses_wgmma()) return c.has_device_ranks() ? Tiles(kDeviceRankMmaSyncTiles) : kMmaSyncTiles;
  if (c.factors.first == Side::left)
    return c.has_device_ranks() ? Tiles(kDeviceRankLeftFirstWgmmaTiles) : kLeftFirstWgmmaTiles;
  return c.has_device_ranks() ? Tiles(kDeviceRankRightFirstWgmmaTiles) : kRightFirstWgmmaTiles;
}

void for_each_kron_plan(const GpuCase& c, const PackLayout& pack, const Visitor<Plan>& visit) {
  for (const Tile tile : kron_tiles(c)) {
    if (pack.padded_j % tile.j != 0 || !c.allows(tile)) continue;
    const int64_t groups = ceil_div(c.problem.tokens, tile.tokens);
    const int most_groups = max_warpgroups(tile, c.uses_wgmma(), std::min(c.operand_bytes().second, 2));
    for (int warpgroups = 1; warpgroups <= std::min<int64_t>(most_groups, groups); ++warpgroups) {
      const int64_t most_split =
          c.compute ? 1 : std::min<int64_t>(c.most_split(warpgroups * tile.tokens), c.factors.terms);
      for (int split = 1; split <= most_split; split *= 2) {
        offer(c, pack,
              {.tokens = tile.tokens,
               .m = kKronRows,
               .n = tile.n,
               .j = tile.j,
               .intermediates = tile.depth,
               .warps = 4 * warpgroups,
               .split = split},
              visit);
      }
    }
  }
}

}  // namespace ttfuse
