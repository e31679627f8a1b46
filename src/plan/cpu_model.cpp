#include "plan/cpu_model.hpp"

namespace ttfuse {

void CpuModel::for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const {
  Plan plan{Tactic::chain, problem.tokens, problem.rank, factors};
  plan.flops = 2 * factors.multiply_adds() * static_cast<double>(problem.tokens);
  plan.predicted_us = plan.flops / 4e3;
  visit(plan);
}

}  // namespace ttfuse
