#pragma once

#include <span>
#include <vector>

#include "plan/cost_model.hpp"

namespace ttfuse {

/// Packs start at multiples of this, in the resident bytes and in the workspace.
inline constexpr size_t kPackAlignment = 256;

struct ResidentPack {
  PackLayout layout;
  size_t offset;
};

/// The start of the tactic's own workspace: after the pack, if that is merged on every call.
size_t scratch_offset(const Plan& plan);

/// Every plan that fits the workspace: on resident packs, on packs merged for the call, and on the cores.
void for_each_plan(const CostModel& model, const Problem& problem, std::span<const ResidentPack> resident,
                   size_t max_workspace_bytes, Visitor<Plan> visit);

/// The fastest of them. Does not allocate.
Plan best_plan(const CostModel& model, Problem problem, std::span<const ResidentPack> resident,
               size_t max_workspace_bytes);

/// Chooses the packs to keep between offsets `begin` and `limit`: for full rank first, then for the declared ranks or,
/// with none declared, the powers of two. The rank and tokens of `layer` are ignored.
std::vector<ResidentPack> choose_resident_packs(const CostModel& model, Problem layer,
                                                std::span<const int64_t> declared, size_t begin, size_t limit);

}  // namespace ttfuse
