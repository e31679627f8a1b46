#pragma once

#include <cuda/ptx>

#include "cuda/shared_memory.cuh"

namespace ttfuse::cuda {

namespace ptx = ::cuda::ptx;

/// An mbarrier in shared memory.
struct Barrier {
  uint32_t address;

  __device__ uint64_t* pointer() const { return &shared_at<uint64_t>(address); }
  __device__ void init(uint32_t arrivals) const { ptx::mbarrier_init(pointer(), arrivals); }
  __device__ void arrive() const { ptx::mbarrier_arrive(pointer()); }

  __device__ void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
    while (!ptx::mbarrier_try_wait_parity(pointer(), parity)) {
    }
#else
    while (!ptx::mbarrier_test_wait_parity(pointer(), parity)) {
    }
#endif
  }

#if __CUDA_ARCH__ >= 900
  /// Arrives, and holds the phase open until `bytes` have been delivered.
  __device__ void expect(uint32_t bytes) const {
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, pointer(), bytes);
  }
#endif
};

}  // namespace ttfuse::cuda
