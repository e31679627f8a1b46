#pragma once

#include "cpu/contraction.hpp"
#include "cpu/team.hpp"

namespace ttfuse::cpu {

/// Where each part of a sum lies, when the threads share out the chunks of a block. One for the whole team.
using PartialSums = std::array<float*, 512>;

/// Computes this member's share of the job. The bits of y do not depend on the size of the team.
void run_share(const Job& job, Contraction& contraction, const Team& team, PartialSums& partials);

}  // namespace ttfuse::cpu
