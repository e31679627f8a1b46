// The steps of the backward pass.
#include "plan/gpu_costs.hpp"
#include "plan/gpu_model.hpp"

namespace ttfuse {
namespace {

constexpr int kMostStages = 12;

double predicted_us(const GpuTraits& gpu, const GpuCalibration& fit, const HalfGradientPlan& plan) {
  const HalfGradientCase& of = plan.of;
  const double depth = plan.depth;
  const double j = plan.tile.j;
  const double n = plan.tile.n;
  // As in kron, a narrow wgmma is bound by reading its operands.
  const double step = gpu.has_wgmma ? (depth * std::max(j / 2, 16 + j / 4) + j * n / 2) / 16
                                    : kKronRows * j * (depth + n) / gpu.mma_sync_rate;
  const int64_t blocks = plan.patches() * plan.parts();
  const double bytes = 2 * (real(std::min<int64_t>(of.m, kKronRows)) * depth + j * n);
  const double token =
      std::max({plan.groups * step * fit.gradient_mma_scale, step + fit.gradient_step_gap,
                bytes * real(std::min<int64_t>(blocks, gpu.sm_count)) / fit.gradient_l2_bytes_per_cycle});
  const double waves = real(ceil_div(blocks, gpu.sm_count));
  const double arithmetic = waves * real(ceil_div(of.tokens, plan.lanes)) * token / gpu.clock_mhz;
  const double activations = 2 * real(of.tokens * (of.m * of.k + of.n * of.j)) / gpu.memory_bytes_per_us;
  const double parts = 8 * real(plan.parts() * plan.part_values()) / gpu.memory_bytes_per_us;
  // Both halves read one padded copy, so each bears half of its reading and writing.
  const auto padded = [&](int64_t rows, int64_t columns) {
    if (of.is_transposed) std::swap(rows, columns);
    return 2 * real(of.tokens * padded_values(rows, columns)) / gpu.memory_bytes_per_us;
  };
  return fit.gradient_launch_us * (1 + waves) + overlapped(arithmetic, activations) + parts + padded(of.m, of.k) +
         padded(of.n, of.j);
}

}  // namespace

double GpuModel::multiply_us(DType dtype, int64_t rows, int64_t columns, int64_t depth) const {
  if (!gpu_.has_library_gemm) return strided_multiply_us(rows, columns, depth);
  return gemm_us(gpu_, fit_, dtype, rows, depth, columns);
}

double GpuModel::strided_multiply_us(int64_t rows, int64_t columns, int64_t depth) const {
  // Reading and writing a value costs about four multiply-adds, and at most one block's threads share a sum.
  const double work = real(rows) * real(columns) * real(depth + 4) + 4 * real(depth) * real(rows + columns);
  const double cycles = std::max(work / (fit_.multiply_rate * gpu_.sm_count), real(depth) * fit_.multiply_depth);
  return fit_.multiply_launch_us + cycles / gpu_.clock_mhz;
}

std::optional<HalfGradientPlan> GpuModel::plan_half_gradient(const HalfGradientCase& of) const {
  // The tensor cores transpose only 16-bit values.
  if (of.dtype == DType::f32 || real(of.terms) * real(of.m * of.n) > INT32_MAX) return {};
  std::optional<HalfGradientPlan> best;
  for (const Tile tile : kGradientTiles) {
    for (int most_depth = kMostGradientDepth; most_depth >= 32; most_depth /= 2) {
      const auto depth = static_cast<int>(round_up(ceil_div(of.k, ceil_div(of.k, most_depth)), 16));
      for (int groups = 1; groups <= std::min<int64_t>(kMostGradientGroups, of.terms); ++groups) {
        HalfGradientPlan plan{of, tile, depth, groups, 0, 0, 0};
        const HalfGradientSmem bare(plan);
        plan.stages = std::min(kMostStages, (static_cast<int>(gpu_.smem_bytes) - bare.total) / bare.stage_bytes);
        const int64_t blocks = plan.patches() * plan.chunks();
        if (plan.stages < kLeastGradientStages || blocks > kMaxGridSide) continue;
        plan.lanes = static_cast<int>(std::clamp<int64_t>(gpu_.sm_count / blocks, 1, ceil_div(of.tokens, 4)));
        plan.predicted_us = predicted_us(gpu_, fit_, plan);
        if (!best || plan.predicted_us < best->predicted_us) best = plan;
      }
    }
  }
  return best;
}

}  // namespace ttfuse
