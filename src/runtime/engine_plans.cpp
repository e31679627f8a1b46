#include <bit>

#include "plan/shortlist.hpp"
#include "runtime/engine_state.hpp"
#include "runtime/quantized_input.hpp"
#include "runtime/token_groups.hpp"
#include "tt/check.hpp"

namespace ttfuse {
namespace {

constexpr int64_t kMaxTokens = std::numeric_limits<int32_t>::max();
constexpr size_t kMostTactics = 24;
constexpr size_t kMostTacticsWithoutWorkspace = 12;
/// A tuned choice that the model finds this much slower than its own was made for some other case.
constexpr double kMostTunedGap = 4;

/// Names a case in the tuning cache, without allocating.
class TuningKey {
 public:
  TuningKey(std::string_view layer, const Problem& problem, bool offers_workspace) {
    constexpr std::array<std::string_view, 3> kSources{"host", "device", "token"};
    fmt::format_to(std::back_inserter(text_), "{} | {} rank {} | up to {} tokens | {} workspace", layer,
                   kSources.at(static_cast<size_t>(problem.rank_source)), problem.rank,
                   std::bit_ceil(static_cast<uint64_t>(problem.tokens)), offers_workspace ? "any" : "no");
  }
  [[nodiscard]] std::string_view text() const { return {text_.data(), text_.size()}; }

 private:
  fmt::basic_memory_buffer<char, 2048> text_;
};

}  // namespace

Problem Engine::State::problem(const Call& call) const {
  require(call.tokens >= 0 && call.tokens <= kMaxTokens, "there are {} tokens, expected 0 to {}", call.tokens,
          kMaxTokens);
  int64_t rank = call.rank;
  if (call.rank_source != RankSource::host) {
    require(has_device_ranks, "the ranks are on the device, but the layer was not prepared with device_ranks");
    rank = spec.ranks.empty() ? kFullRank : std::ranges::max(spec.ranks);
  }
  return {.shape = spec.shape,
          .dtype = dtype,
          .rank = spec.shape.active_rank(rank, spec.ranks),
          .tokens = std::max<int64_t>(call.tokens, 1),
          .has_plain_cores = has_plain_cores,
          .rank_source = call.rank_source,
          .compute = compute};
}

Plan Engine::State::finished(Plan plan, int64_t tokens) const {
  plan.tokens = tokens;
  plan.resident_bytes = resident_bytes;
  plan.layer_id = id;
  if (tokens == 0) {
    plan.flops = plan.predicted_us = 0;
    plan.workspace_bytes = 0;
  }
  return plan;
}

Plan Engine::State::plan(const Call& call) const {
  if (groups_tokens(call.rank_source)) return grouped_plan(call);
  const Problem wanted = problem(call);
  return cache.get(
      {call.tokens, wanted.rank, call.rank_source, call.workspace_bytes, kBestTactic, winners.generation()},
      [&] { return finished(tuned_plan(wanted, call.workspace_bytes), call.tokens); });
}

Plan Engine::State::grouped_plan(const Call& call) const {
  Plan highest = plan({.tokens = call.tokens, .rank = problem(call).rank});
  const size_t bytes = call.rank_source == RankSource::per_token ? gathering_bytes(spec.shape, dtype, call.tokens) : 0;
  highest.rank_source = call.rank_source;
  highest.workspace_bytes = bytes <= call.workspace_bytes ? bytes : 0;
  return highest;
}

Plan Engine::State::tuned_plan(Problem problem, size_t max_workspace_bytes) const {
  const auto packs = packs_for(problem.rank_source);
  const Plan modelled = best_plan(backend.cost_model(), problem, packs, max_workspace_bytes);
  for (const bool offered_workspace : {true, false}) {
    // A winner among the plans without workspace has not been compared with those that use some.
    if (!offered_workspace && modelled.workspace_bytes > 0) break;
    const std::optional<Choice> choice = winners.find(TuningKey(tuning_name, problem, offered_workspace).text());
    if (!choice) continue;
    std::optional<Plan> match;
    problem.ceiling_us = kMostTunedGap * modelled.predicted_us;
    const auto keep_match = [&](const Plan& plan) {
      if (plan.predicted_us >= problem.ceiling_us || choice_of(plan, device) != choice) return;
      match = plan;
      problem.ceiling_us = plan.predicted_us;
    };
    for_each_plan(backend.cost_model(), problem, packs, max_workspace_bytes, std::ref(keep_match));
    if (match) return *match;
  }
  return modelled;
}

std::vector<Plan> Engine::State::plans(const Call& call) const {
  if (groups_tokens(call.rank_source)) return {grouped_plan(call)};
  std::vector<Plan> found;
  for_each_plan(backend.cost_model(), problem(call), packs_for(call.rank_source), call.workspace_bytes,
                [&](const Plan& plan) { found.push_back(finished(plan, call.tokens)); });
  std::ranges::stable_sort(found, {}, &Plan::predicted_us);
  return found;
}

Plan Engine::plan(int64_t tokens, int64_t rank, size_t max_workspace_bytes) const {
  return state_->plan({.tokens = tokens, .rank = rank, .workspace_bytes = max_workspace_bytes});
}

Plan Engine::plan(int64_t tokens, RankSource source, size_t max_workspace_bytes) const {
  return state_->plan({.tokens = tokens, .workspace_bytes = max_workspace_bytes, .rank_source = source});
}

Plan Engine::plan(const Call& call, int64_t tactic) const {
  if (call.quantized_x != nullptr) {
    Call plain = call;
    plain.quantized_x = nullptr;
    // What decoding takes depends on the plan, and is not there for the plan to use.
    plain.workspace_bytes -= std::min(call.workspace_bytes, decoded_bytes(plan(plain, tactic), call, dtype()));
    Plan found = plan(plain, tactic);
    found.decoded_bytes = decoded_bytes(found, call, dtype());
    found.workspace_bytes += found.decoded_bytes;
    require(found.workspace_bytes <= call.workspace_bytes,
            "decoding x from {} needs {} bytes of workspace, but the limit is {}",
            to_string(call.quantized_x->matrix.format), found.decoded_bytes, call.workspace_bytes);
    return found;
  }
  if (tactic == kBestTactic) return state_->plan(call);
  const auto look_up = [&] {
    const std::vector<Plan> listed = tactics(call);
    require(tactic >= 0 && tactic < std::ssize(listed), "the tactic is {}, expected 0 to {} for {} tokens at rank {}",
            tactic, listed.size() - 1, call.tokens, listed.front().rank);
    return listed[tactic];
  };
  // The CPU's plans for ranks in memory come from the cache themselves.
  const Plan found =
      state_->groups_tokens(call.rank_source)
          ? look_up()
          : state_->cache.get({call.tokens, state_->problem(call).rank, call.rank_source, 0, tactic, 0}, look_up);
  require(found.workspace_bytes <= call.workspace_bytes, "tactic {} needs {} bytes of workspace, but the limit is {}",
          tactic, found.workspace_bytes, call.workspace_bytes);
  return found;
}

std::vector<Plan> Engine::plans(int64_t tokens, int64_t rank, size_t max_workspace_bytes) const {
  return state_->plans({.tokens = tokens, .rank = rank, .workspace_bytes = max_workspace_bytes});
}

std::vector<Plan> Engine::plans(int64_t tokens, RankSource source, size_t max_workspace_bytes) const {
  return state_->plans({.tokens = tokens, .workspace_bytes = max_workspace_bytes, .rank_source = source});
}

std::vector<Plan> Engine::tactics(Call call) const {
  const auto likely = [&](size_t max_workspace_bytes, size_t most) {
    call.workspace_bytes = max_workspace_bytes;
    return shortlist(state_->plans(call), most);
  };
  std::vector<Plan> candidates = likely(kAnyWorkspace, kMostTactics);
  std::ranges::copy(likely(0, kMostTacticsWithoutWorkspace), std::back_inserter(candidates));
  const auto identity = [&](const Plan& plan) {
    return std::pair(choice_of(plan, device()), plan.workspace_bytes > 0);
  };
  std::vector<Plan> listed;
  for (const Plan& plan : candidates) {
    if (!std::ranges::contains(listed, identity(plan), identity)) listed.push_back(plan);
  }
  return listed;
}

void Engine::prefer(const Call& call, const Plan& plan) const {
  require(plan.layer_id == id(), "the plan was made for another layer");
  state_->winners.set(TuningKey(state_->tuning_name, state_->problem(call), call.workspace_bytes > 0).text(),
                      choice_of(plan, device()));
}

}  // namespace ttfuse
