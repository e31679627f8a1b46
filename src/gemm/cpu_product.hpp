#pragma once

#include "cpu/team.hpp"
#include "gemm/cpu_kernels.hpp"
#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse::cpu {

/// An algorithm is the rows of A that share one decoding of B. Up to kMaxDotRows they are dot products. More go
/// through the layers' GEMM, and the more they are, the less of k fits the cache with them.
inline constexpr std::array<int64_t, 4> kRowBlocks{kMaxDotRows, 64, 128, 256};

struct ScaledProduct {
  const Kernels& kernels;
  const CodeKernels& code_kernels;
  const GemmCall& call;
  DType out_dtype;
  int64_t row_block;
};

/// Writes this member's part of C. The order of every sum is the same for any team.
void multiply_share(const ScaledProduct& product, const Team& team);

}  // namespace ttfuse::cpu
