#include "cuda/status.hpp"

#include "tt/check.hpp"

namespace ttfuse::cuda {

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail(status == cudaErrorMemoryAllocation ? ErrorKind::out_of_memory : ErrorKind::device, "CUDA failed to {}: {}",
       action, cudaGetErrorString(status));
}

}  // namespace ttfuse::cuda
