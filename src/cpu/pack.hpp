#pragma once

#include "cpu/kernels.hpp"
#include "cpu/team.hpp"
#include "plan/backend.hpp"
#include "plan/cpu_cascade.hpp"

namespace ttfuse::cpu {

inline CascadePack cascade_pack(const Kernels& kernels, const Operands& operands, const Factoring& factors,
                                int64_t rank) {
  return {kernels.traits, operands.dtype, factors, rank, operands.cores, &CoreView::shape};
}

// Every member of the team calls these with the same arguments, and the result is whole after the next barrier.

/// Fills a CpuPack or a CascadePack.
void pack_halves(const Kernels& kernels, const Team& team, const Operands& operands, const PackLayout& layout,
                 float* pack);

/// Forms W from the halves of `plan`'s cut, as the pack of `as_dense(plan.factors)` at the start of the workspace.
void pack_dense(const Kernels& kernels, const Team& team, const Operands& operands, const Plan& plan, float* workspace);

}  // namespace ttfuse::cpu
