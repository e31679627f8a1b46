// The cases that the cost model is calibrated on, and how a timed plan is written down.
#pragma once

#include <fmt/ranges.h>

#include <iostream>

#include "io/shape_list.hpp"
#include "plan/gpu_model.hpp"
#include "plan/planner.hpp"

namespace ttfuse::calibrate {

struct Case {
  std::string name;
  Shape shape;
  int64_t tokens;
};

inline std::vector<Case> read_cases(const std::string& path) {
  std::vector<Case> cases;
  for (const auto& [name, shape, counts] : read_shape_list(path)) {
    for (const int64_t tokens : counts)
      cases.push_back({fmt::format("{} {} @{}", name, fmt::join(shape.bonds(), "x"), tokens), shape, tokens});
  }
  return cases;
}

inline std::string case_label(const Case& c, DType dtype, const GpuTraits& gpu) {
  return fmt::format("{} {}{}", c.name, to_string(dtype), gpu.has_wgmma ? "" : " mma.sync");
}

/// Every plan here has one.
inline const PackLayout& pack_of(const Plan& plan) {
  return plan.pack.value();
}  // NOLINT(bugprone-unchecked-optional-access)

/// Tells a plan from the others of its case.
inline std::string label(const Plan& plan) {
  return fmt::format("{} cut={} {} padded_j={} {}", to_string(plan.tactic), plan.factors.cut,
                     to_string(plan.factors.first), pack_of(plan).padded_j, to_string(plan.tiling));
}

inline constexpr size_t kMostPackBytes = size_t{16} << 20;

/// The plans on every pack of at most kMostPackBytes, as if it were resident.
inline std::vector<Plan> packed_plans(const CostModel& model, const Case& c, DType dtype) {
  const Problem problem{c.shape, dtype, c.shape.full_rank(), c.tokens};
  std::vector<Plan> plans;
  for_each_plan(model, problem, {}, std::numeric_limits<size_t>::max(), [&](Plan plan) {
    if (!plan.pack || plan.pack->bytes > kMostPackBytes) return;
    plan.predicted_us -= model.pack_us(problem, *plan.pack);
    plans.push_back(plan);
  });
  return plans;
}

inline int run_main(void (*program)(const std::vector<std::string>&), int count, char** arguments) {
  try {
    program({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}

}  // namespace ttfuse::calibrate
