#include "ttfuse/tuner.hpp"

#include "runtime/tuner_bench.hpp"
#include "runtime/tuner_race.hpp"
#include "tt/check.hpp"

namespace ttfuse {

Tuning tune(const Engine& engine, const Call& call) {
  require(call.tokens >= 1, "there are {} tokens to tune for, expected at least 1", call.tokens);
  std::vector<TimedTactic> fitting;
  size_t workspace_bytes = 0;
  for (int number = 0; const Plan& plan : engine.tactics(call)) {
    if (plan.workspace_bytes <= call.workspace_bytes) {
      fitting.push_back({number, plan, 0});
      workspace_bytes = std::max(workspace_bytes, plan.workspace_bytes);
    }
    ++number;
  }
  std::ranges::stable_sort(fitting, {}, [](const TimedTactic& tactic) { return tactic.plan.predicted_us; });

  const TunerBench bench(engine, fitting.front().plan, workspace_bytes, call.threads);
  const RaceResult result = race(fitting.size(), [&](size_t i) { return bench.time_us(fitting[i].plan); });
  fitting.front().us = result.favourite_us;
  fitting[result.winner].us = result.winner_us;
  engine.prefer(call, fitting[result.winner].plan);
  return {fitting.front(), fitting[result.winner], static_cast<int>(fitting.size())};
}

}  // namespace ttfuse
