// What is kept of a tuned plan. It only ever selects among the plans that the cost model lists for a call, so whatever
// its values, it cannot make a call wrong.
#pragma once

#include <array>

#include "ttfuse/plan.hpp"

namespace ttfuse {

/// The tuning cache holds these numbers: a change to their meaning needs a new version of that file.
using Choice = std::array<int64_t, 16>;

/// Leaves out what follows from the tokens, which on the CPU is the whole tiling.
inline Choice choice_of(const Plan& plan, Device device) {
  const auto number = [](auto value) { return static_cast<int64_t>(value); };
  const PackLayout pack = plan.pack.value_or(PackLayout{});
  const Tiling t = device.is_cuda() ? plan.tiling : Tiling{};
  // A case's name has its 8-bit format, so a choice only says whether it is used.
  constexpr int64_t kQuantised = 100;
  return {number(plan.tactic) + (plan.compute ? kQuantised : 0),
          plan.factors.cut,
          number(plan.factors.first),
          number(plan.pack_offset.has_value()),
          number(pack.format),
          pack.padded_m,
          pack.padded_j,
          t.tokens,
          t.m,
          t.n,
          t.j,
          t.k,
          t.warps,
          t.split,
          t.x_buffers,
          t.intermediates};
}

}  // namespace ttfuse
