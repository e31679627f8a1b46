#pragma once

#include "cuda/barrier.cuh"
#include "cuda/vector.cuh"

namespace ttfuse::cuda {

/// The shared memory into which a cluster's blocks send their partial sums. Senders do not wait, and the receiver
/// waits only for the one-way trip. It serves once a launch. Only plans for Hopper have clusters.
struct Inbox {
  Barrier barrier;

  /// The plan's split, as a constant where the chip has no clusters.
  __device__ static int split_log2(int planned) { return kExists ? planned : 0; }

#if __CUDA_ARCH__ == 900
  static constexpr bool kExists = true;

  /// Every thread of the block calls this, and wait_until_open before it sends. One is the leader of each inbox.
  __device__ void open(bool is_leader, uint32_t expected_bytes) const {
    if (is_leader) barrier.init(1);
    __syncwarp();
    if (is_leader) {
      barrier.expect(expected_bytes);
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    __cluster_barrier_arrive_relaxed();
  }

  __device__ static void wait_until_open() { __cluster_barrier_wait(); }

  /// Writes to `address` in block `to`.
  template <int kCount>
  __device__ void send(int to, uint32_t address, const Vector<float, kCount>& vector) const {
    const uint32_t there = in_block(address, to), barrier_there = in_block(barrier.address, to);
    const float* v = vector.values;
#define TTFUSE_STORE "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
    if constexpr (kCount == 1) {
      asm volatile(TTFUSE_STORE ".f32 [%0], %2, [%1];" ::"r"(there), "r"(barrier_there), "f"(v[0]));
    } else if constexpr (kCount == 2) {
      asm volatile(TTFUSE_STORE ".v2.f32 [%0], {%2, %3}, [%1];" ::"r"(there), "r"(barrier_there), "f"(v[0]), "f"(v[1]));
    } else {
      asm volatile(TTFUSE_STORE ".v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(there), "r"(barrier_there), "f"(v[0]),
                   "f"(v[1]), "f"(v[2]), "f"(v[3]));
    }
#undef TTFUSE_STORE
  }

 private:
  __device__ static uint32_t in_block(uint32_t address, int block) {
    uint32_t mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(block));
    return mapped;
  }
#else
  static constexpr bool kExists = false;

  __device__ void open(bool, uint32_t) const {}
  __device__ static void wait_until_open() {}
  template <class Value>
  __device__ void send(int, uint32_t, Value) const {}
#endif
};

}  // namespace ttfuse::cuda
