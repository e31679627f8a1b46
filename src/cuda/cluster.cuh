#pragma once

#include "cuda/barrier.cuh"

namespace ttfuse::cuda {

/// The shared memory into which a cluster's blocks send their partial sums. Senders do not wait, and the receiver
/// waits only for the one-way trip. It serves once a launch. Before SM90 no plan has clusters.
struct Inbox {
  Barrier barrier;

#if __CUDA_ARCH__ >= 900
  /// Every thread of the block calls this, and wait_until_open before it sends. One is the leader of each inbox.
  __device__ void open(bool is_leader, uint32_t expected_bytes) const {
    if (is_leader) {
      barrier.init(1);
      barrier.expect(expected_bytes);
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    __cluster_barrier_arrive_relaxed();
  }

  __device__ static void wait_until_open() { __cluster_barrier_wait(); }

  /// Writes to `address` in block `to`.
  __device__ void send(int to, uint32_t address, float value) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(in_block(address, to)),
        "r"(in_block(barrier.address, to)), "f"(value));
  }

  __device__ void send(int to, uint32_t address, float4 value) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            in_block(address, to)),
        "r"(in_block(barrier.address, to)), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w));
  }

 private:
  __device__ static uint32_t in_block(uint32_t address, int block) {
    uint32_t mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(block));
    return mapped;
  }
#else
  __device__ void open(bool, uint32_t) const {}
  __device__ static void wait_until_open() {}
  template <class Value>
  __device__ void send(int, uint32_t, Value) const {}
#endif
};

__device__ inline float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

/// The sum of `count` values, `stride` bytes apart in shared memory, always in the same order. They are read kBatch at
/// a time, so that their latencies overlap.
template <class Value, int kBatch>
__device__ Value sum_in_shared(uint32_t address, int stride, int count) {
  Value sum{};
#pragma unroll 1
  do {
    Value values[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) values[i] = i == 0 || i < count ? shared_at<Value>(address + i * stride) : Value{};
#pragma unroll
    for (int i = kBatch - 1; i > 0; --i) values[(i - 1) / 2] = values[(i - 1) / 2] + values[i];
    sum = sum + values[0];
    address += kBatch * stride;
    count -= kBatch;
  } while (count > 0);
  return sum;
}

}  // namespace ttfuse::cuda
