// Shared memory by 32-bit address, which spares the kernels 64-bit pointer arithmetic.
#pragma once

#include <cstdint>

namespace ttfuse::cuda {

__device__ inline uint32_t shared_base() {
  extern __shared__ __align__(1024) char memory[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(memory));
}

template <class T>
__device__ T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Starts a copy of 4, 8 or 16 bytes, or of zeros if `valid` is false.
template <int kBytes>
__device__ void copy_async(uint32_t to, const void* from, bool valid = true) {
  if constexpr (kBytes == 16) {
    asm volatile("{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(to),
                 "l"(from), "r"(int{valid}));
  } else {
    asm volatile("{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p;}" ::"r"(to),
                 "l"(from), "r"(int{valid}), "n"(kBytes));
  }
}

/// A copy from device memory to shared memory.
struct Transfer {
  uint32_t to;
  const char* from;
  uint32_t bytes;
};

__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPendingGroups>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}

__device__ inline int lane_index() { return threadIdx.x % 32; }

/// The shuffle tells the compiler that the value is uniform over the warp.
__device__ inline int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

}  // namespace ttfuse::cuda
