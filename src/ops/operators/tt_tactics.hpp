// A host times tactics at one shape and keeps the winner for all, so a place in Engine::tactics will not do as a name.
// These numbers describe the plan, as the tuning cache does. Each serves the token counts that round up to one power of
// two, and any other call takes the engine's own plan.
#pragma once

#include "runtime/plan_cache.hpp"
#include "ttfuse/engine.hpp"

namespace ttfuse::ops {

/// Those that fit the call's workspace. Ranks on the device get none: a host times with made-up inputs, and rows with
/// a refused rank skip their work.
std::vector<int32_t> tactic_numbers(const Engine& engine, const Call& call);

/// Allocates only if `cache` has not seen the call lately.
Plan plan_of_tactic(const Engine& engine, const Call& call, int32_t tactic, PlanCache& cache);

}  // namespace ttfuse::ops
