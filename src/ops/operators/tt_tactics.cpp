#include "ops/operators/tt_tactics.hpp"

#include <bit>

#include "ops/digest.hpp"
#include "runtime/choice.hpp"

namespace ttfuse::ops {
namespace {

constexpr int kBucketBits = 6;
constexpr int32_t kBucketMask = (1 << kBucketBits) - 1;

/// 1 to 32, so that no tactic is 0.
int32_t bucket_of(int64_t tokens) {
  return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(tokens, 1) - 1)) + 1;
}

int32_t number_of(const Plan& plan, Device device) {
  const std::array<int64_t, 2> context{plan.rank, plan.workspace_bytes > 0};
  const uint64_t hash = digest(choice_of(plan, device), digest(context));
  return (static_cast<int32_t>((hash ^ hash >> 32) & 0x7fffffff) & ~kBucketMask) | bucket_of(plan.tokens);
}

}  // namespace

std::vector<int32_t> tactic_numbers(const Engine& engine, const Call& call) {
  std::vector<int32_t> numbers;
  if (call.rank_source != RankSource::host) return numbers;
  for (const Plan& plan : engine.tactics(call)) {
    const int32_t number = number_of(plan, engine.device());
    if (plan.workspace_bytes <= call.workspace_bytes && !std::ranges::contains(numbers, number))
      numbers.push_back(number);
  }
  return numbers;
}

Plan plan_of_tactic(const Engine& engine, const Call& call, int32_t tactic, PlanCache& cache) {
  if (call.rank_source != RankSource::host || (tactic & kBucketMask) != bucket_of(call.tokens))
    return engine.plan(call);
  return cache.get({call.tokens, call.rank, call.rank_source, call.workspace_bytes, tactic, 0}, [&] {
    const std::vector<Plan> plans = engine.plans(call.tokens, call.rank, call.workspace_bytes);
    const auto found =
        std::ranges::find(plans, tactic, [&](const Plan& plan) { return number_of(plan, engine.device()); });
    return found != plans.end() ? *found : engine.plan(call);
  });
}

}  // namespace ttfuse::ops
