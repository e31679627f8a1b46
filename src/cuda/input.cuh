#pragma once

#include "cuda/launch.cuh"

namespace ttfuse::cuda {

/// x, with each token a row-major matrix: k x j with the left half first, and j x k with the right.
struct Input {
  const char* x;
  int64_t token_bytes;
  int tokens, k, j;
  int alignment;  ///< Of every row of those matrices, in bytes.

  explicit Input(const Job& job)
      : x(static_cast<const char*>(job.call.x)),
        token_bytes(job.call.x_stride * (job.call.quantized_x != nullptr ? 1 : size_of(job.operands.dtype))),
        tokens(job.call.tokens),
        k(job.plan.factors.k),
        j(job.plan.factors.j),
        alignment(common_alignment(x, token_bytes,
                                   (job.plan.factors.first == Side::left ? j : k) * size_of(job.operands.dtype))) {}
};

}  // namespace ttfuse::cuda
