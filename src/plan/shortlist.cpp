#include "plan/shortlist.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace ttfuse {

std::vector<Plan> shortlist(std::vector<Plan> plans, size_t most) {
  constexpr double kWidestGap = 2.2;
  constexpr double kRepeatPenalty = 0.05;
  std::ranges::stable_sort(plans, {}, &Plan::predicted_us);
  std::map<std::array<int, 7>, int> seen;
  std::multimap<double, const Plan*> ranked;
  for (const Plan& plan : plans) {
    if (plan.predicted_us > kWidestGap * plans.front().predicted_us) break;
    const Tiling& tiling = plan.tiling;
    const int earlier = seen[{static_cast<int>(plan.tactic), tiling.tokens, tiling.j, tiling.n, tiling.k,
                              tiling.intermediates, plan.compute ? 1 : 0}]++;
    ranked.emplace(plan.predicted_us * (1 + kRepeatPenalty * earlier), &plan);
  }
  std::vector<Plan> chosen;
  for (const auto& [score, plan] : ranked) {
    if (chosen.size() < most) chosen.push_back(*plan);
  }
  return chosen;
}

}  // namespace ttfuse
