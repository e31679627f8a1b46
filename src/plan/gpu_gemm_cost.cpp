// The tactics whose rows are tokens: lowrank, and those that call the library's GEMM.
#include "plan/gpu_costs.hpp"
#include "plan/gpu_workspace.hpp"

namespace ttfuse {
namespace {

/// The library's fast kernels write only aligned rows.
bool has_unaligned_rows(const GpuCase& c, int64_t outputs) { return c.element_bytes() == 2 && outputs % 8 != 0; }

double gemm_us(const GpuCase& c, int64_t inputs, int64_t outputs) {
  const double us = gemm_us(c.gpu, c.fit, c.problem.dtype, c.problem.tokens, inputs, outputs);
  if (!has_unaligned_rows(c, outputs)) return us;
  // Its other kernels do not split the depth, so few outputs leave them with a long sum on a few SMs.
  return std::max(us, c.fit.gemm_launch_us + c.us(c.fit.gemm_unaligned_depth * real(inputs)));
}

double lowrank_us(const GpuCase& c, const Tiling& t) {
  const GpuCalibration& fit = c.fit;
  const Factoring& f = c.factors;
  const int64_t blocks = ceil_div(f.n, t.n) * t.lanes;
  const int64_t own_k = ceil_div(f.k, t.split);
  const int64_t depth = 64 / c.element_bytes();
  const int64_t panels = ceil_div(f.terms, kPanel);
  const int64_t tokens = std::min<int64_t>(t.tokens, c.problem.tokens);
  const int64_t values = (panels * tokens + f.terms) * own_k + (f.terms + tokens) * t.n;
  const double products = real(panels * (own_k + t.n) * t.tokens) * fit.lowrank_product *
                          (c.element_bytes() == 4 ? fit.decode_float_scale : 1);
  const double shared = fit.lowrank_traffic_scale * real(values * c.element_bytes()) /
                            c.l2_share(std::min<int64_t>(blocks, c.gpu.sm_count)) +
                        products + fit.lowrank_warp * real(t.warps * panels);
  const int64_t batches = ceil_div(own_k, lowrank_batch(t.tokens, c.element_bytes()) * depth * t.warps);
  const double waiting = real(panels) * (fit.lowrank_panel + fit.lowrank_batch * c.misalignment(f.k) * real(batches)) +
                         fit.lowrank_step * real(ceil_div(t.n, kPanel * t.warps) * ceil_div(f.terms, depth));
  const int64_t crowd = ceil_div(blocks, c.gpu.sms_in_clusters.at(t.split));
  const double cycles = real(crowd) * shared + real(ceil_div(crowd, kMaxLowrankWarps / t.warps)) * waiting;
  return fit.lowrank_launch_us + (t.split > 1 ? fit.lowrank_cluster_us : 0) +
         overlapped(c.us(cycles), fit.lowrank_memory_scale * c.activations_us());
}

/// Forming W.
double form_us(const GpuCase& c) {
  const GpuCalibration& fit = c.fit;
  const Factoring& f = c.factors;
  const double steps =
      real(ceil_div(f.terms * c.element_bytes(), 64)) * (c.problem.dtype == DType::f32 ? fit.form_float_scale : 1);
  // A thread finds a place in W for each aligned run, and keeps it for all its block's rows.
  const FormSmem block(f, c.element_bytes());
  const double places = real(kPanel * c.element_bytes()) / real(block.run_bytes * block.rows);
  const double cycles = real(ceil_div(f.m * f.k, kPanel) * ceil_div(f.n * f.j, kPanel)) *
                        (fit.form_panel * (1 + steps) + fit.form_place * places);
  const double bytes = real(f.m * f.k) * real(f.n * f.j * c.element_bytes());
  return fit.form_launch_us +
         overlapped(c.us(cycles / c.gpu.sm_count), fit.form_memory_scale * bytes / c.gpu.memory_bytes_per_us);
}

Plan library_plan(const GpuCase& c, Tactic tactic, double predicted_us, int64_t rows, int64_t columns) {
  Plan plan = c.plan(tactic, {}, predicted_us, 0);
  plan.workspace_bytes = GemmWorkspace(rows, columns, c.problem.dtype).total;
  return plan;
}

/// The rates are the makers' figures and counts of bytes, since no chip with FP4 has been timed.
Plan in_fp4(const GpuCase& c, Plan rebuild) {
  constexpr double kNativeShare = 0.3;
  constexpr int kLaunches = 9;
  const GemmShape shape{Format::nvfp4, Format::nvfp4, c.problem.tokens, c.problem.shape.out_features(),
                        c.problem.shape.in_features()};
  const bool native = c.gpu.has_native_fp4;
  // Each operand is read for its scale and again for its codes, and y passes through the epilogue.
  const double bytes = (native ? 4.6 : 7.2) * real((shape.m + shape.n) * shape.k) + 4 * real(shape.m * shape.n);
  rebuild.predicted_us += kLaunches * c.fit.form_launch_us + bytes / c.gpu.memory_bytes_per_us -
                          (native ? (1 - kNativeShare) * gemm_us(c, shape.k, shape.n) : 0);
  rebuild.workspace_bytes += fp4_workspace_bytes(shape, native) - GemmWorkspace::kLibraryBytes;
  rebuild.compute = {Format::nvfp4, Format::nvfp4};
  return rebuild;
}

}  // namespace

double gemm_us(const GpuTraits& gpu, const GpuCalibration& fit, DType dtype, int64_t tokens, int64_t inputs,
               int64_t outputs) {
  const bool is_float = dtype == DType::f32;
  const double sixteen_bit_rate = gpu.has_wgmma ? fit.gemm_rate : gpu.mma_sync_rate;
  const double slowdown = is_float ? 1 : slowdown_of_rows(fit, 2 * (inputs | outputs));
  // The library works in tiles of about 128 outputs.
  const double cycles = slowdown * real(tokens) * real(inputs * round_up(outputs, 128)) /
                        (is_float ? fit.gemm_float_rate : sixteen_bit_rate) / gpu.sm_count;
  const double bytes = (real(inputs * outputs) + real(tokens) * real(inputs + outputs)) * real(size_of(dtype));
  return (is_float ? fit.gemm_float_launch_us : fit.gemm_launch_us) +
         overlapped(cycles / gpu.clock_mhz, fit.gemm_memory_scale * bytes / gpu.memory_bytes_per_us);
}

void for_each_lowrank_plan(const GpuCase& c, const Visitor<Plan>& visit) {
  for (const auto& [tokens, warps] : {std::pair{8, 4}, {8, 8}, {8, 16}, {16, 8}, {16, 16}, {32, 8}, {32, 16}}) {
    Tiling t{.tokens = tokens, .warps = warps, .lanes = static_cast<int>(ceil_div(c.problem.tokens, tokens))};
    for (int64_t patches = 1; patches == 1 || patches * t.lanes <= 2 * int64_t{c.gpu.sm_count}; patches *= 2) {
      t.n = static_cast<int>(round_up(ceil_div(c.factors.n, patches), kPanel));
      for (t.split = 1; t.split <= std::min<int64_t>(patches, c.most_split(tokens)); t.split *= 2) {
        const int64_t smem = LowrankSmem(c.factors.terms, c.element_bytes(), t).total;
        if (c.fits(smem) && c.gpu.sms_in_clusters.at(t.split) > 0)
          visit(c.plan(Tactic::lowrank, t, lowrank_us(c, t), smem));
      }
      if (t.n <= 4 * kPanel) break;
    }
  }
}

void for_each_rebuild_plan(const GpuCase& c, const Visitor<Plan>& visit) {
  if (c.problem.rank_source == RankSource::per_token) return;
  const Factoring& f = c.factors;
  const int64_t inputs = f.k * f.j;
  const int64_t outputs = f.m * f.n;
  const auto plan_with = [&](const Tiling& tiling, double product_us) {
    Plan plan = c.plan(Tactic::rebuild, tiling, form_us(c) + product_us, 0);
    plan.workspace_bytes = GemmWorkspace::of_rebuild(plan, c.problem.dtype).total;
    plan.flops = 2 * static_cast<double>(inputs * outputs) * static_cast<double>(c.problem.tokens + f.terms);
    return plan;
  };
  const Plan plan = plan_with({}, gemm_us(c, inputs, outputs));
  visit(plan);
  if (has_unaligned_rows(c, outputs)) {
    const int64_t padded = round_up(outputs, 8);
    const double pass_us = c.fit.unpad_launch_us + c.fit.unpad_memory_scale * 2 * c.element_bytes() *
                                                       real(c.problem.tokens * outputs) / c.gpu.memory_bytes_per_us;
    visit(plan_with({.n = static_cast<int>(padded)}, gemm_us(c, inputs, padded) + pass_us));
  }
  // The scaled GEMM takes rows of whole 16 bytes.
  const bool suits_fp4 = c.element_bytes() == 2 && inputs % 32 == 0 && outputs % 8 == 0 && !c.has_device_ranks();
  if (c.problem.compute == Format::nvfp4 && suits_fp4) visit(in_fp4(c, plan));
}

Plan two_gemms_plan(const GpuCase& c) {
  const Factoring& f = c.factors;
  const int64_t hidden = round_up(f.terms, 8);
  return library_plan(c, Tactic::gemms, gemm_us(c, f.k, hidden) + gemm_us(c, hidden, f.n), c.problem.tokens, f.terms);
}

void for_each_one_gemm_plan(const GpuCase& c, const Visitor<Plan>& visit) {
  const double us = gemm_us(c, c.problem.shape.in_features(), c.problem.shape.out_features());
  visit(library_plan(c, Tactic::gemms, us, 0, 0));
  // Without workspace the library cannot split the depth, which few tokens need.
  visit(c.plan(Tactic::gemms, {}, 1.2 * us, 0));
}

}  // namespace ttfuse
