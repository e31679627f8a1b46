#pragma once

#include <vector>

#include "ttfuse/plan.hpp"

namespace ttfuse {

/// The plans worth timing, at most `most`: the fastest few of each tactic and tile by the cost model, so that a tile
/// which the model misjudges is among them. The model's own choice comes first.
std::vector<Plan> shortlist(std::vector<Plan> plans, size_t most);

}  // namespace ttfuse
