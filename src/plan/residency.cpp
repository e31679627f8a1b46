#include "plan/residency.hpp"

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
/// A further pack must shorten the geometric mean of those times by this much to be worth its memory.
constexpr double kLeastGain = 1.01;

using SampleTimes = std::array<double, kSampleTokens.size()>;

/// Highest first.
std::vector<int64_t> wanted_ranks(const Shape& shape, const ResidencyRequest& request) {
  std::vector<int64_t> ranks;
  for (const int64_t rank : request.declared) ranks.push_back(shape.active_rank(rank));
  if (ranks.empty()) {
    for (int64_t rank = 1; rank < shape.full_rank(); rank += request.for_device_ranks ? 1 : rank) ranks.push_back(rank);
    ranks.push_back(shape.full_rank());
  }
  std::ranges::sort(ranks, std::greater{});
  return ranks;
}

class Chooser {
 public:
  Chooser(const CostModel& model, const Problem& layer, const ResidencyRequest& request)
      : model_(model),
        layer_(layer),
        limit_(request.limit),
        end_(round_up(request.begin, kPackAlignment)),
        ranks_(wanted_ranks(layer.shape, request)) {}

  /// The first table must serve one rank a token. One rank a call allows more plans, such as a rebuild, and its
  /// tables often serve both, so they come next.
  void add_rank_tables() {
    require(layer_.shape.full_rank() <= kMaxDeviceRank,
            "the layer has rank {}, but the limit for device-side ranks is {}", layer_.shape.full_rank(),
            kMaxDeviceRank);
    size_t least_bytes = SIZE_MAX;
    const auto fits = [&](const PackLayout& head) {
      const size_t bytes = table_bytes(head);
      least_bytes = std::min(least_bytes, bytes);
      return end_ + bytes <= std::min(limit_, RankTable::kMaxOffset);
    };
    if (!add_table(RankSource::per_token, fits)) {
      fail(ErrorKind::invalid_argument,
           "device-side ranks need {} resident bytes for this layer's {} ranks, but the limit is {}: raise "
           "max_resident_bytes or declare fewer ranks",
           end_ + least_bytes, ranks_.size(), limit_);
    }
    for (const RankSource source : {RankSource::device, RankSource::per_token}) {
      while (add_table(source, fits)) {
      }
    }
  }

  /// A declared rank gets one pack before the highest gets a second. A rank that is only likely waits for the highest.
  void add_packs(bool ranks_are_declared) {
    if (ranks_are_declared) std::ranges::for_each(ranks_, [&](int64_t rank) { add_pack(rank); });
    while (add_pack(ranks_.front())) {
    }
    for (std::vector<int64_t> open = ranks_; !open.empty();)
      std::erase_if(open, [&](int64_t rank) { return !add_pack(rank); });
  }

  Residency take() { return std::move(chosen_); }

 private:
  [[nodiscard]] Problem at(int64_t rank) const {
    Problem problem = layer_;
    problem.rank = rank;
    return problem;
  }

  /// The pack that gains most over `before`, if any that `fits` gains enough.
  std::optional<PackLayout> most_useful_pack(Problem problem, const SampleTimes& before,
                                             const std::function<bool(const PackLayout&)>& fits) const {
    std::optional<PackLayout> best;
    double best_gain = std::pow(kLeastGain, before.size());
    for_each_cut(problem, [&](const Factoring& factors) {
      model_.for_each_pack(problem, factors, [&](const PackLayout& pack) {
        if (pack.bytes > limit_ && problem.rank_source == RankSource::host) return;
        SampleTimes after = before;
        double gain = 1;
        for (size_t i = 0; i < after.size(); ++i) {
          problem.tokens = kSampleTokens[i];
          problem.ceiling_us = before[i];
          model_.for_each_packed_plan(problem, factors, pack,
                                      [&](const Plan& plan) { after[i] = std::min(after[i], plan.predicted_us); });
          gain *= before[i] / after[i];
        }
        if (gain > best_gain && fits(pack)) std::tie(best, best_gain) = std::tuple(pack, gain);
      });
    });
    return best;
  }

  bool add_pack(int64_t rank) {
    if (end_ >= limit_) return false;
    Problem problem = at(rank);
    SampleTimes times{};
    for (size_t i = 0; i < times.size(); ++i) {
      problem.tokens = kSampleTokens[i];
      // Both callers count: the one who offers workspace and the one who does not.
      times[i] = std::sqrt(best_plan(model_, problem, chosen_.packs, kAnyWorkspace).predicted_us *
                           best_plan(model_, problem, chosen_.packs, 0).predicted_us);
    }
    const auto pack = most_useful_pack(problem, times, [&](const PackLayout& candidate) {
      return end_ + candidate.bytes <= limit_ && !is_resident(candidate, chosen_.packs);
    });
    if (pack) append(*pack);
    return pack.has_value();
  }

  void append(const PackLayout& pack) {
    chosen_.packs.push_back({pack, end_});
    end_ = round_up(end_ + pack.bytes, kPackAlignment);
  }

  /// `head` and the packs of the same arrangement that the lower ranks need, highest first. One with an 8-bit
  /// copy is padded differently.
  [[nodiscard]] std::vector<PackLayout> packs_like(const PackLayout& head) const {
    std::vector<PackLayout> packs{head};
    for (const int64_t rank : ranks_) {
      if (halves_serve(layer_.shape, head.factors.cut, packs.back().rank, rank)) continue;
      model_.for_each_pack(at(rank), factor(layer_.shape, rank, head.factors.cut, head.factors.first),
                           [&](const PackLayout& pack) {
                             if (pack.format == head.format && pack.padded_j == head.padded_j && !pack.codes)
                               packs.push_back(pack);
                           });
    }
    return packs;
  }

  [[nodiscard]] size_t table_bytes(const PackLayout& head) const {
    size_t bytes = 0;
    for (const PackLayout& pack : packs_like(head)) bytes += round_up(pack.bytes, kPackAlignment);
    return bytes;
  }

  bool add_table(RankSource source, const std::function<bool(const PackLayout&)>& fits) {
    Problem problem = at(ranks_.front());
    problem.rank_source = source;
    SampleTimes times{};
    for (size_t i = 0; i < times.size(); ++i) {
      problem.tokens = kSampleTokens[i];
      times[i] =
          chosen_.tables.empty() ? 1e30 : best_plan(model_, problem, chosen_.table_heads, kAnyWorkspace).predicted_us;
    }
    const auto head = most_useful_pack(problem, times, fits);
    if (head) append_table(*head);
    return head.has_value();
  }

  void append_table(const PackLayout& head) {
    chosen_.table_heads.push_back({head, end_});
    RankTable& table = chosen_.tables.emplace_back();
    table.full_rank = static_cast<int>(layer_.shape.full_rank());
    for (const PackLayout& pack : packs_like(head)) {
      table.entries[0] = {static_cast<uint32_t>(end_ / kPackAlignment), static_cast<uint32_t>(pack.factors.terms)};
      for (const int64_t rank : ranks_) {
        if (halves_serve(layer_.shape, pack.factors.cut, pack.rank, rank)) table.entries.at(rank) = table.entries[0];
      }
      append(pack);
    }
  }

  const CostModel& model_;
  const Problem& layer_;
  size_t limit_, end_;
  std::vector<int64_t> ranks_;
  Residency chosen_;
};

}  // namespace

Residency choose_residency(const CostModel& model, const Problem& layer, const ResidencyRequest& request) {
  Chooser chooser(model, layer, request);
  if (request.for_device_ranks && model.needs_rank_tables()) chooser.add_rank_tables();
  chooser.add_packs(!request.declared.empty() || request.for_device_ranks);
  return chooser.take();
}

}  // namespace ttfuse
