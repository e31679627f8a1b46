#pragma once

#include <span>

#include "plan/cost_model.hpp"
#include "plan/rank_table.hpp"
#include "tt/cut.hpp"

namespace ttfuse {

struct ResidentPack {
  PackLayout layout;
  size_t offset;
};

bool is_resident(const PackLayout& pack, std::span<const ResidentPack> resident);

template <class Visit>
void for_each_cut(const Problem& problem, Visit visit) {
  for (int cut = 0; cut < std::ssize(problem.shape.cores()); ++cut) {
    for (const Side first : {Side::right, Side::left}) visit(factor(problem.shape, problem.rank, cut, first));
  }
}

/// The start of the tactic's own workspace: after the pack, if that is merged on every call.
size_t scratch_offset(const Plan& plan);

/// Every plan that fits the workspace: on resident packs, on packs merged for the call, and on the cores.
/// Device-side ranks have only the first kind.
void for_each_plan(const CostModel& model, const Problem& problem, std::span<const ResidentPack> resident,
                   size_t max_workspace_bytes, Visitor<Plan> visit);

/// The fastest of them. Does not allocate.
Plan best_plan(const CostModel& model, Problem problem, std::span<const ResidentPack> resident,
               size_t max_workspace_bytes);

}  // namespace ttfuse
