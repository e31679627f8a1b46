#pragma once

#include <functional>

namespace ttfuse {

struct RaceResult {
  size_t winner;
  double winner_us, favourite_us;
};

/// Times `count` candidates in turn for a few rounds, so that a drifting clock treats them alike, and drops the clear
/// losers after each. Candidate 0 is the favourite: it runs every round, and wins unless another is clearly faster.
RaceResult race(size_t count, const std::function<double(size_t)>& time_us);

}  // namespace ttfuse
