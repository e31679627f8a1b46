#include "runtime/tuner_race.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

namespace ttfuse {
namespace {

/// Who goes on after a round: at most so many, within this share of the leader's time.
struct Cutoff {
  size_t most;
  double gap;
};
constexpr std::array<Cutoff, 5> kRounds{{{12, 0.5}, {6, 0.2}, {4, 0.1}, {4, 0.1}, {4, 0.1}}};
constexpr double kLeastWinningGain = 0.02;

}  // namespace

RaceResult race(size_t count, const std::function<double(size_t)>& time_us) {
  std::vector<std::vector<double>> times(count);  // Each is sorted.
  std::vector<size_t> running(count);
  std::ranges::iota(running, 0);
  for (const auto [most, gap] : kRounds) {
    for (const size_t candidate : running) {
      times[candidate].push_back(time_us(candidate));
      std::ranges::sort(times[candidate]);
    }
    std::ranges::stable_sort(running, {}, [&](size_t candidate) { return times[candidate].front(); });
    // A GPU time is a difference of two, which noise can push below zero.
    const double lead = times[running.front()].front();
    std::vector<size_t> next;
    for (const size_t candidate : running) {
      const bool is_close = times[candidate].front() - lead <= gap * std::abs(lead);
      if (candidate == 0 || (is_close && next.size() < most)) next.push_back(candidate);
    }
    running = std::move(next);
  }
  // Noise mostly adds time, but the second lowest also survives one lucky measurement.
  const auto settled = [&](size_t candidate) { return times[candidate][1]; };
  const size_t fastest = std::ranges::min(running, {}, settled);
  const size_t winner = settled(0) - settled(fastest) > kLeastWinningGain * std::abs(settled(0)) ? fastest : 0;
  return {winner, settled(winner), settled(0)};
}

}  // namespace ttfuse
