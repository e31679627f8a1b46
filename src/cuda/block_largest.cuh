#pragma once

#include <cstdint>

namespace ttfuse::cuda {

/// Every thread of a block of kThreads calls this, and gets the largest of their values.
template <int kThreads>
__device__ int32_t largest_in_block(int32_t value) {
  __shared__ int32_t warps[kThreads / 32];
  __syncthreads();
  warps[threadIdx.x / 32] = __reduce_max_sync(~0U, value);
  __syncthreads();
  return __reduce_max_sync(~0U, warps[threadIdx.x % (kThreads / 32)]);
}

}  // namespace ttfuse::cuda
