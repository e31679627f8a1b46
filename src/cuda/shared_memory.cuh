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

/// The sum of kCount values, `stride` bytes apart, as a tree.
template <class Value, int kCount>
__device__ Value sum_in_shared(uint32_t address, int stride) {
  if constexpr (kCount == 1) {
    return shared_at<Value>(address);
  } else {
    return sum_in_shared<Value, kCount / 2>(address, stride) +
           sum_in_shared<Value, kCount - kCount / 2>(address + kCount / 2 * stride, stride);
  }
}

/// The same for `count` rounded up to kLeast, 2 kLeast or 4 kLeast, so that two predicates cover all the loads.
template <class Value, int kLeast>
__device__ Value sum_power_of_two(uint32_t address, int stride, int count) {
  Value sum = sum_in_shared<Value, kLeast>(address, stride);
  if (count > kLeast) sum = sum + sum_in_shared<Value, kLeast>(address + kLeast * stride, stride);
  if (count > 2 * kLeast) sum = sum + sum_in_shared<Value, 2 * kLeast>(address + 2 * kLeast * stride, stride);
  return sum;
}

/// Keeps the compiler from putting a computation off until its value is needed.
__device__ inline uint32_t computed_now(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Ahead of any guard. Left to itself, the compiler spends up to seven instructions on each guarded access.
template <class T>
__device__ T& global_at(const void* first, uint32_t index, uint32_t stride) {
  size_t address = __cvta_generic_to_global(first);
  asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(address) : "r"(index), "r"(stride));
  return *static_cast<T*>(__cvta_global_to_generic(address));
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

/// Asks L2 for piece `index` of the `bytes` at `address`, if they have so many.
__device__ inline void prefetch_share(const char* address, uint32_t bytes, uint32_t index) {
  if (const uint32_t at = index * 64; at < bytes) prefetch(address + at);
}

/// The grid asks L2 for the first `bytes` at `address`, or as many as it has threads for. Factors are cold, and this
/// takes far fewer instructions than finding a block's own. `warp` counts among a block's warps that call.
__device__ inline void prefetch_together(const char* address, uint32_t bytes, uint32_t warp) {
  const uint32_t grid_warp = ((warp * gridDim.z + blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  prefetch_share(address, bytes, grid_warp * 32 + threadIdx.x % 32);
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPendingGroups>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}

__device__ inline int lane_index() { return threadIdx.x % 32; }

/// Tells the compiler that a value is the same over the warp, and stops it from working the value out anew at each use.
__device__ inline int uniform(int value) { return __shfl_sync(~0U, value, 0); }

__device__ inline int warp_index() { return uniform(threadIdx.x / 32); }

}  // namespace ttfuse::cuda
