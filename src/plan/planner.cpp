#include "plan/planner.hpp"

#include <bit>
#include <cmath>
#include <optional>

#include "tt/check.hpp"
#include "tt/cut.hpp"
#include "tt/integer.hpp"
#include "ttfuse/call.hpp"

namespace ttfuse {
namespace {

/// Packs are chosen before the tokens are known, so they are judged from decoding to prefill.
constexpr std::array<int64_t, 4> kSampleTokens{1, 16, 256, 4096};
/// A further pack for a rank must shorten the geometric mean of those times by this much to be worth its memory.
constexpr double kLeastGain = 1.02;

using SampleTimes = std::array<double, kSampleTokens.size()>;

template <class Visit>
void for_each_cut(const Problem& problem, Visit visit) {
  for (int cut = 0; cut < std::ssize(problem.shape.cores()); ++cut) {
    for (const Side first : {Side::right, Side::left}) visit(factor(problem.shape, problem.rank, cut, first));
  }
}

bool is_resident(const PackLayout& pack, std::span<const ResidentPack> resident) {
  return std::ranges::any_of(resident, [&](const ResidentPack& kept) { return kept.layout == pack; });
}

/// The ranks worth packing, most important first.
std::vector<int64_t> ranks_to_pack(const Shape& shape, std::span<const int64_t> declared) {
  std::vector<int64_t> ranks(declared.size());
  std::ranges::transform(declared, ranks.begin(), [&](int64_t rank) { return shape.active_rank(rank); });
  if (declared.empty()) {
    for (int64_t rank = 1; rank < shape.full_rank(); rank *= 2) ranks.push_back(rank);
    ranks.push_back(shape.full_rank());
  }
  std::ranges::sort(ranks, std::greater{});
  return ranks;
}

/// The best time at each sample without any pack but `resident`.
SampleTimes sample_times(const CostModel& model, Problem problem, std::span<const ResidentPack> resident) {
  SampleTimes times{};
  for (size_t i = 0; i < times.size(); ++i) {
    problem.tokens = kSampleTokens[i];
    // Both callers count: the one who offers workspace and the one who does not.
    times[i] = std::sqrt(best_plan(model, problem, resident, kAnyWorkspace).predicted_us *
                         best_plan(model, problem, resident, 0).predicted_us);
  }
  return times;
}

/// `times`, lowered wherever a plan on `pack` is faster.
SampleTimes sample_times(const CostModel& model, Problem problem, const PackLayout& pack, SampleTimes times) {
  for (size_t i = 0; i < times.size(); ++i) {
    problem.tokens = kSampleTokens[i];
    problem.ceiling_us = times[i];
    model.for_each_packed_plan(problem, pack.factors, pack,
                               [&](const Plan& plan) { times[i] = std::min(times[i], plan.predicted_us); });
  }
  return times;
}

/// The pack of at most `room` bytes that gains most over the `resident` ones, if any gains enough.
std::optional<PackLayout> most_useful_pack(const CostModel& model, const Problem& problem,
                                           std::span<const ResidentPack> resident, size_t room) {
  const SampleTimes before = sample_times(model, problem, resident);
  std::optional<PackLayout> best;
  double best_gain = std::pow(kLeastGain, before.size());
  for_each_cut(problem, [&](const Factoring& factors) {
    model.for_each_pack(problem, factors, [&](const PackLayout& pack) {
      if (pack.bytes > room || is_resident(pack, resident)) return;
      const SampleTimes with_pack = sample_times(model, problem, pack, before);
      double gain = 1;
      for (size_t i = 0; i < before.size(); ++i) gain *= before[i] / with_pack[i];
      if (gain > best_gain) std::tie(best, best_gain) = std::pair(pack, gain);
    });
  });
  return best;
}

}  // namespace

size_t scratch_offset(const Plan& plan) {
  return plan.pack && !plan.pack_offset ? round_up(plan.pack->bytes, kPackAlignment) : 0;
}

void for_each_plan(const CostModel& model, const Problem& problem, std::span<const ResidentPack> resident,
                   size_t max_workspace_bytes, Visitor<Plan> visit) {
  const auto offer = [&](Plan plan) {
    plan.tokens = problem.tokens;
    plan.rank = problem.rank;
    plan.workspace_bytes += scratch_offset(plan);
    if (plan.workspace_bytes <= max_workspace_bytes) visit(plan);
  };
  const auto offer_on = [&](const Factoring& factors, const PackLayout& pack, std::optional<size_t> offset) {
    const double merge_us = offset ? 0 : model.pack_us(problem, pack);
    Problem rest = problem;
    rest.ceiling_us -= merge_us;
    const auto on_plan = [&](Plan plan) {
      plan.pack = pack;
      plan.pack_offset = offset;
      plan.predicted_us += merge_us;
      offer(plan);
    };
    if (rest.ceiling_us > 0) model.for_each_packed_plan(rest, factors, pack, std::ref(on_plan));
  };

  // Resident packs come first, since they are likely to win and so to lower the ceiling for the rest.
  for (const auto& [pack, offset] : resident) {
    if (halves_serve(problem.shape, pack.factors.cut, pack.rank, problem.rank)) {
      offer_on(factor(problem.shape, problem.rank, pack.factors.cut, pack.factors.first), pack, offset);
    }
  }
  for_each_cut(problem, [&](const Factoring& factors) {
    const auto on_pack = [&](const PackLayout& pack) {
      if (pack.bytes <= max_workspace_bytes && !is_resident(pack, resident)) offer_on(factors, pack, {});
    };
    model.for_each_pack(problem, factors, std::ref(on_pack));
    model.for_each_unpacked_plan(problem, factors, std::ref(offer));
  });
}

Plan best_plan(const CostModel& model, Problem problem, std::span<const ResidentPack> resident,
               size_t max_workspace_bytes) {
  std::optional<Plan> best;
  const auto keep_faster = [&](const Plan& plan) {
    if (best && plan.predicted_us >= best->predicted_us) return;
    best = plan;
    problem.ceiling_us = plan.predicted_us;
  };
  for_each_plan(model, problem, resident, max_workspace_bytes, std::ref(keep_faster));
  if (!best) fail(ErrorKind::device, "no tactic runs the layer {} on this device", to_string(problem.shape));
  return *best;
}

std::vector<ResidentPack> choose_resident_packs(const CostModel& model, Problem layer,
                                                std::span<const int64_t> declared, size_t begin, size_t limit) {
  std::vector<ResidentPack> resident;
  size_t offset = round_up(begin, kPackAlignment);
  const auto add_pack = [&](int64_t rank) {
    if (offset >= limit) return false;
    layer.rank = rank;
    const auto pack = most_useful_pack(model, layer, resident, limit - offset);
    if (!pack) return false;
    resident.push_back({*pack, offset});
    offset = round_up(offset + pack->bytes, kPackAlignment);
    return true;
  };
  // Every rank gets one pack before any gets a second, for another token count.
  std::vector<int64_t> ranks = ranks_to_pack(layer.shape, declared);
  while (!ranks.empty()) std::erase_if(ranks, std::not_fn(add_pack));
  return resident;
}

}  // namespace ttfuse
