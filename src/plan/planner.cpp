#include "plan/planner.hpp"

#include <optional>

#include "tt/check.hpp"
#include "tt/integer.hpp"

namespace ttfuse {

bool is_resident(const PackLayout& pack, std::span<const ResidentPack> resident) {
  return std::ranges::any_of(resident, [&](const ResidentPack& kept) { return kept.layout == pack; });
}

size_t scratch_offset(const Plan& plan) {
  return plan.pack && !plan.pack_offset ? round_up(plan.pack->bytes, kPackAlignment) : 0;
}

void for_each_plan(const CostModel& model, const Problem& problem, std::span<const ResidentPack> resident,
                   size_t max_workspace_bytes, Visitor<Plan> visit) {
  const auto offer = [&](Plan plan) {
    plan.tokens = problem.tokens;
    plan.rank = problem.rank;
    plan.rank_source = problem.rank_source;
    plan.workspace_bytes += scratch_offset(plan);
    if (plan.workspace_bytes <= max_workspace_bytes) visit(plan);
  };
  const auto offer_on = [&](const Factoring& factors, const PackLayout& pack, std::optional<size_t> offset) {
    const double merge_us = offset ? 0 : model.pack_us(problem, pack);
    Problem rest = problem;
    rest.ceiling_us -= merge_us;
    const auto on_plan = [&](Plan plan) {
      plan.pack = pack;
      plan.pack_offset = offset;
      plan.predicted_us += merge_us;
      offer(plan);
    };
    if (rest.ceiling_us > 0) model.for_each_packed_plan(rest, factors, pack, std::ref(on_plan));
  };

  // Resident packs come first, since they are likely to win and so to lower the ceiling for the rest.
  for (const auto& [pack, offset] : resident) {
    if (halves_serve(problem.shape, pack.factors.cut, pack.rank, problem.rank)) {
      offer_on(factor(problem.shape, problem.rank, pack.factors.cut, pack.factors.first), pack, offset);
    }
  }
  if (problem.rank_source != RankSource::host) return;
  for_each_cut(problem, [&](const Factoring& factors) {
    const auto on_pack = [&](const PackLayout& pack) {
      if (pack.bytes <= max_workspace_bytes && !is_resident(pack, resident)) offer_on(factors, pack, {});
    };
    model.for_each_pack(problem, factors, std::ref(on_pack));
    model.for_each_unpacked_plan(problem, factors, std::ref(offer));
  });
}

Plan best_plan(const CostModel& model, Problem problem, std::span<const ResidentPack> resident,
               size_t max_workspace_bytes) {
  std::optional<Plan> best;
  const auto keep_faster = [&](const Plan& plan) {
    if (best && plan.predicted_us >= best->predicted_us) return;
    best = plan;
    problem.ceiling_us = plan.predicted_us;
  };
  for_each_plan(model, problem, resident, max_workspace_bytes, std::ref(keep_faster));
  if (!best) fail(ErrorKind::device, "no tactic runs the layer {} on this device", to_string(problem.shape));
  return *best;
}

}  // namespace ttfuse
