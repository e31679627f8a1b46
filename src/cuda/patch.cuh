// The output patch of a block: where it lies, and its way from registers through shared memory to y.
#pragma once

#include <cutlass/fast_math.h>

#include "cuda/barrier.cuh"
#include "cuda/epilogue.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {

/// One block's share of the work.
struct Share {
  int m_begin, n_begin;
  int lane;  ///< Its first group of tokens.
  int part;  ///< Its place in the cluster.
  int term_begin, terms;
};

/// Blocks run over the parts of a cluster first, then over the patches, then over the lanes of tokens.
struct Schedule {
  cutlass::FastDivmod m_patches, n_patches;
  int split_log2, terms, lanes;

  explicit Schedule(const Plan& plan)
      : m_patches(ceil_div<int>(plan.factors.m, plan.tiling.m)),
        n_patches(ceil_div<int>(plan.factors.n, plan.tiling.n)),
        split_log2(std::countr_zero<unsigned>(plan.tiling.split)),
        terms(plan.factors.terms),
        lanes(plan.tiling.lanes) {}

  int64_t blocks() const { return (int64_t{m_patches.divisor} * n_patches.divisor * lanes) << split_log2; }

  __device__ Share share(int patch_m, int patch_n) const {
    const int part = blockIdx.x & ((1 << split_log2) - 1);
    int rest, m_patch, n_patch, lane;
    m_patches(rest, m_patch, blockIdx.x >> split_log2);
    n_patches(lane, n_patch, rest);
    const int begin = part * terms >> split_log2;
    return {m_patch * patch_m, n_patch * patch_n, lane, part, begin, ((part + 1) * terms >> split_log2) - begin};
  }
};

/// Adds up the patches of a cluster's blocks, in a fixed order. Each block owns every split-th run of four float4s
/// and is sent everyone's values for them, so the only wait is for their one-way trip. It serves one patch a launch.
class ClusterSum {
 public:
  __device__ ClusterSum(int split_log2, int part, uint32_t barrier, uint32_t inbox, int vectors)
      : split_log2_(split_log2), part_(part), barrier_{barrier}, inbox_(inbox), owned_(vectors >> split_log2) {}

#if __CUDA_ARCH__ >= 900
  __device__ bool is_used() const { return split_log2_ > 0; }

  /// Every thread calls open and, some time later, wait_until_open.
  __device__ void open(bool is_leader) const {
    if (!is_used()) return;
    if (is_leader) {
      barrier_.init(1);
      barrier_.expect((owned_ << split_log2_) * sizeof(float4));
      ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
    }
    __syncwarp();
    __cluster_barrier_arrive_relaxed();
  }

  __device__ void wait_until_open() const {
    if (is_used()) __cluster_barrier_wait();
  }

  __device__ void send(int vector, float4 value) const {
    const int owner = vector / 4 & ((1 << split_log2_) - 1);
    const uint32_t to = inbox_ + (part_ * owned_ + (vector / 4 >> split_log2_) * 4 + vector % 4) * sizeof(float4);
    asm volatile(
        "{.reg .u32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [barrier];}" ::"r"(
            to),
        "r"(barrier_.address), "r"(owner), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
        : "memory");
  }
#else
  __device__ bool is_used() const { return false; }
  __device__ void open(bool) const {}
  __device__ void wait_until_open() const {}
  __device__ void send(int, float4) const {}
#endif

  /// Calls `use(vector, sum)` for the vectors that this block owns.
  template <class Use>
  __device__ void receive(int thread, int threads, Use use) const {
    if (!is_used()) return;
    barrier_.wait(0);
#pragma unroll 1
    for (int slot = thread; slot < owned_; slot += threads) {
      use((((slot / 4) << split_log2_) + part_) * 4 + slot % 4,
          sum_of(inbox_ + slot * sizeof(float4), owned_ * sizeof(float4), 1 << split_log2_));
    }
  }

  __device__ static float4 sum_of(uint32_t address, int stride, int count) {
    float4 sum = shared_at<float4>(address);
#pragma unroll 4
    for (int i = 1; i < count; ++i) {
      const float4 value = shared_at<float4>(address + i * stride);
      sum = {sum.x + value.x, sum.y + value.y, sum.z + value.z, sum.w + value.w};
    }
    return sum;
  }

 private:
  int split_log2_, part_;
  Barrier barrier_;
  uint32_t inbox_;
  int owned_;
};

/// A kM x kN patch for each of several tokens, staged as rows of y so that stores to y are coalesced.
template <class T, int kM, int kN, bool kLeftFirst>
struct Patch {
  static constexpr Side kSide = kLeftFirst ? Side::left : Side::right;
  static constexpr int kColumns = kLeftFirst ? kN : kM;
  static constexpr int kPitch = staged_pitch(kSide, kM, kN);
  static constexpr int kTokenBytes = staged_floats(kSide, kM, kN) * sizeof(float);
  static constexpr int kVectors = kM * kN / 4;

  const Output<T>& output;
  const Share& share;
  float scale;
  int64_t first_token;

  /// Stages two sums that are adjacent along n if kAlongN, and along m otherwise.
  template <bool kAlongN>
  __device__ static void stage(uint32_t staged, int m, int n, float low, float high) {
    const uint32_t at = staged + (kLeftFirst ? m * kPitch + n : n * kPitch + m) * sizeof(float);
    if constexpr (kAlongN == kLeftFirst) {
      shared_at<float2>(at) = {low, high};
    } else {
      shared_at<float>(at) = low;
      shared_at<float>(at + kPitch * sizeof(float)) = high;
    }
  }

  /// Passes on kTokens staged tokens, which start `skipped` tokens after the first. Each is the sum of `copies`.
  template <int kTokens, int kUnroll>
  __device__ void drain(uint32_t staged, int skipped, int copies, const ClusterSum& cluster, int thread,
                        int threads) const {
    const auto sum = [&](unsigned vector) {
      const uint32_t at = staged + (vector / (kColumns / 4) * kPitch + vector % (kColumns / 4) * 4) * sizeof(float);
      return ClusterSum::sum_of(at, kTokens * kTokenBytes, copies);
    };
    const int base = skipped * kVectors;
    if (cluster.is_used()) {
#pragma unroll 1
      for (int v = thread; v < kTokens * kVectors; v += threads) cluster.send(base + v, sum(v));
    } else if (output.template is_bare<4>()) {
#pragma unroll kUnroll
      for (int v = thread; v < kTokens * kVectors; v += threads) store<true>(base + v, sum(v));
    } else {
#pragma unroll 1
      for (int v = thread; v < kTokens * kVectors; v += threads) store<false>(base + v, sum(v));
    }
  }

  /// Call once, after every token has been drained.
  __device__ void finish(const ClusterSum& cluster, int thread, int threads) const {
    cluster.receive(thread, threads, [&](int vector, float4 sum) { store<false>(vector, sum); });
  }

 private:
  template <bool kBare>
  __device__ void store(unsigned vector, float4 sum) const {
    float sums[4] = {sum.x, sum.y, sum.z, sum.w};
    const int row = vector % kVectors / (kColumns / 4) + (kLeftFirst ? share.m_begin : share.n_begin);
    const int column = vector % (kColumns / 4) * 4 + (kLeftFirst ? share.n_begin : share.m_begin);
    output.template store<kBare>(first_token + vector / kVectors, row, column, scale, sums);
  }
};

/// Asks L2 for the bias of a patch, which is as cold as the factors and needed last.
template <class T>
__device__ void prefetch_bias(const Output<T>& output, const Share& share, bool left_first, int patch_m, int patch_n) {
  if (output.bias == nullptr || threadIdx.x >= (left_first ? patch_m : patch_n)) return;
  const int row = (left_first ? share.m_begin : share.n_begin) + threadIdx.x;
  for (int column = 0; column < (left_first ? patch_n : patch_m); column += 16) {
    output.prefetch_bias(row, (left_first ? share.n_begin : share.m_begin) + column);
  }
}

}  // namespace ttfuse::cuda
