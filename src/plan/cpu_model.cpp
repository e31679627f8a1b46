#include "plan/cpu_model.hpp"

#include <cmath>

#include "plan/cpu_cascade.hpp"
#include "plan/cpu_tiling.hpp"

namespace ttfuse {
namespace {

constexpr uint64_t kPackVersion = 2;
constexpr double kCyclesPerUs = 4000;
constexpr double kCallCycles = 1000;
/// Moving one merged value to its place in a pack.
constexpr double kPlaceCycles = 0.6;
/// Terms that share strips cannot be cut into blocks along m, so their m must be a small block already.
constexpr int64_t kMaxUnpaddedStrips = 4;

Plan plan_with(Tactic tactic, const Problem& problem, const Factoring& factors, const TimedTiling& timed,
               double multiply_adds) {
  return {.tactic = tactic,
          .tokens = problem.tokens,
          .rank = problem.rank,
          .factors = factors,
          .tiling = timed.tiling,
          .flops = 2 * multiply_adds * static_cast<double>(problem.tokens),
          .predicted_us = timed.cycles / kCyclesPerUs};
}

Plan plan_for(Tactic tactic, const Problem& problem, const CpuWork& work) {
  return plan_with(tactic, problem, work.factors, best_cpu_tiling(work), work.factors.multiply_adds());
}

CascadePack cascade_pack(const CpuTraits& traits, const Problem& problem, const Factoring& factors) {
  return {traits, problem.dtype, factors, problem.rank, problem.shape.cores(), std::identity{}};
}

double values_in(const Factoring& f) {
  return static_cast<double>(f.terms) * static_cast<double>(f.m * f.k + f.n * f.j);
}

/// Keeps sizes in bytes far from overflow; no machine holds a pack this large.
bool is_storable(double values) { return values < 0x1p40; }

}  // namespace

uint64_t CpuModel::format_id() const { return kPackVersion << 16U | traits_.lanes << 1U | (traits_.bf16_dot ? 1 : 0); }

void CpuModel::for_each_pack(const Problem& problem, const Factoring& factors, Visitor<PackLayout> visit) const {
  // With no cores on the left, the other half is all of W, which only `rebuild` may hold.
  if ((factors.cut == 0 && problem.shape.cores().size() > 1) || !is_storable(values_in(factors))) return;
  const int64_t per_cell = traits_.values_per_cell(problem.dtype);
  const auto layout_for = [&](int64_t padded_m) -> PackLayout {
    return {.format = padded_m == 1 && factors.j == 1 ? PackLayout::Format::lowrank : PackLayout::Format::terms,
            .factors = factors,
            .rank = problem.rank,
            .padded_m = padded_m,
            .padded_k = round_up(factors.k, per_cell),
            .padded_j = round_up(factors.j, second_cell(per_cell, padded_m, factors.j).columns),
            .padded_n = round_up(factors.n, traits_.lanes),
            .bytes = CpuPack(traits_, problem.dtype, factors, padded_m).cells() * sizeof(float)};
  };
  if (factors.m > 1) visit(layout_for(round_up(factors.m, traits_.lanes)));
  if (factors.m % traits_.lanes != 0 && factors.m < kMaxUnpaddedStrips * traits_.lanes) visit(layout_for(factors.m));
  if (factors.first != Side::right || factors.m == 1 || factors.cut < 2 || factors.cut > kMaxCascadeSteps) return;
  const CascadePack cascade = cascade_pack(traits_, problem, factors);
  if (multiply_adds_of(cascade, factors) >= factors.multiply_adds()) return;
  PackLayout pack = layout_for(round_up(factors.m, traits_.lanes));
  pack.format = PackLayout::Format::cascade;
  pack.bytes = cascade.cells * sizeof(float);
  visit(pack);
}

void CpuModel::for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                                    Visitor<Plan> visit) const {
  const CpuWork work{traits_, problem.dtype, factors, pack.padded_m, problem.tokens, false};
  if (pack.format != PackLayout::Format::cascade)
    return visit(plan_for(pack.format == PackLayout::Format::lowrank ? Tactic::lowrank : Tactic::kron, problem, work));
  if (factors != pack.factors) return;  // The terms are not the slowest index of the core beside the cut.
  const CascadePack cascade = cascade_pack(traits_, problem, factors);
  const TimedTiling timed = best_cascade_tiling(work, cascade);
  if (std::isfinite(timed.cycles))
    visit(plan_with(Tactic::cascade, problem, factors, timed, multiply_adds_of(cascade, factors)));
}

void CpuModel::for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const {
  const int64_t padded_m = default_padded_m(traits_, factors.m);
  Plan chain = plan_for(Tactic::chain, problem, {traits_, problem.dtype, factors, padded_m, problem.tokens, true});
  // Each block of tokens merges again.
  const auto merges = static_cast<double>(ceil_div(problem.tokens, chain.tiling.tokens));
  chain.predicted_us += merges * merge_cycles(problem, factors) / kCyclesPerUs;
  visit(chain);
  if (factors.cut > 0 && factors.first == Side::right &&
      is_storable(values_in(factors) + values_in(as_dense(factors)))) {
    visit(rebuild_plan(problem, factors));
  }
}

double CpuModel::pack_us(const Problem& problem, const PackLayout& pack) const {
  if (pack.format != PackLayout::Format::cascade) return merge_cycles(problem, pack.factors) / kCyclesPerUs;
  constexpr double kRowCycles = 40;
  double cycles = kCallCycles + half_cycles(problem, pack.factors, Side::right);
  const CascadePack cascade = cascade_pack(traits_, problem, pack.factors);
  for (const CascadePack::Step& step : cascade.steps())
    cycles += static_cast<double>(step.rows()) * (kRowCycles + static_cast<double>(step.pitch) * kPlaceCycles / 2);
  return cycles / kCyclesPerUs;
}

double CpuModel::multiply_us(DType dtype, int64_t rows, int64_t columns, int64_t depth) const {
  constexpr double kVectorsPerCycle = 1.7;
  const auto [m, n, k] =
      std::array{static_cast<double>(rows), static_cast<double>(columns), static_cast<double>(depth)};
  const double per_cycle = kVectorsPerCycle * static_cast<double>(traits_.lanes * traits_.values_per_cell(dtype));
  return (kCallCycles + m * n * k / per_cycle + (m * n + (m + n) * k) * kPlaceCycles) / kCyclesPerUs;
}

/// Its workspace is the pack of W, then the two halves that W is made from.
Plan CpuModel::rebuild_plan(const Problem& problem, const Factoring& factors) const {
  const Factoring dense = as_dense(factors);
  const int64_t padded_m = default_padded_m(traits_, dense.m);
  Plan plan = plan_for(Tactic::rebuild, problem, {traits_, problem.dtype, dense, padded_m, problem.tokens, false});
  const auto entries = static_cast<double>(dense.m * dense.k);
  const double multiply_adds = entries * static_cast<double>(factors.terms);
  plan.factors = factors;
  plan.flops = 2 * (entries * static_cast<double>(problem.tokens) + multiply_adds);
  plan.predicted_us += (merge_cycles(problem, factors) + entries * 2 * kPlaceCycles +
                        multiply_adds / static_cast<double>(traits_.lanes)) /
                       kCyclesPerUs;
  plan.workspace_bytes =
      (CpuPack(traits_, problem.dtype, dense, padded_m).cells() + static_cast<size_t>(values_in(factors))) *
      sizeof(float);
  return plan;
}

double CpuModel::merge_cycles(const Problem& problem, const Factoring& factors) const {
  return kCallCycles + half_cycles(problem, factors, Side::left) + half_cycles(problem, factors, Side::right);
}

double CpuModel::half_cycles(const Problem& problem, const Factoring& factors, Side side) const {
  const auto& cores = problem.shape.cores();
  double multiply_adds = 0;
  double entries = 1;
  const auto walk = [&](auto core, const auto& end) {
    for (; core != end; ++core) {
      multiply_adds += entries * static_cast<double>(core->sliced(problem.rank).elements());
      entries *= static_cast<double>(core->out_mode * core->in_mode);
    }
  };
  side == Side::left ? walk(cores.begin(), cores.begin() + factors.cut)
                     : walk(cores.rbegin(), cores.rend() - factors.cut);
  return static_cast<double>(factors.terms) * entries * kPlaceCycles +
         multiply_adds / static_cast<double>(traits_.lanes);
}

}  // namespace ttfuse
