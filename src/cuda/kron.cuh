// The kron kernel, for many tokens. A block keeps one 64 x n output patch, and each of its warpgroups takes its own
// tokens through every term: T = F_r X in registers, then Y += T S_r^T. One group converts T while another multiplies.
#pragma once

#include "cuda/patch.cuh"
#include "cuda/term_ring.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

template <class T>
struct KronParams {
  Input input;
  Output<T> output;
  Schedule schedule;
  KronSmem smem;
  const char* factors;
  int64_t term_bytes, second_in_term;
  int padded_m, padded_n, padded_j, chunks;
  int stages, x_buffers;
  cutlass::FastDivmod groups_per_pass;
};

/// `Mma` is a warpgroup's two products for one tile, which may run asynchronously.
template <class Mma>
class KronGroup {
  using T = typename Mma::Element;
  static constexpr Tile kTile = Mma::kTile;
  static constexpr int kTokens = kTile.tokens, kJ = kTile.j, kN = kTile.n;
  static constexpr int kTokensPerPass = tokens_per_pass(kTile);
  using X = XTile<T, kTokens, kJ>;
  using Ring = TermRing<typename Mma::Copy>;
  using Sums = float[kTokens][kN / 2];

 public:
  __device__ explicit KronGroup(const KronParams<T>& params)
      : p_(params),
        share_(p_.schedule.share(kKronRows, kN)),
        group_(warp_index() / 4),
        thread_(threadIdx.x % kWarpgroupThreads),
        memory_(shared_base() + p_.smem.groups + group_ * p_.smem.group_bytes),
        cluster_(p_.schedule.split_log2, share_.part, shared_base() + Ring::kOwnBarrierBytes + 8 * group_,
                 memory_ + p_.smem.inbox_in_group, kTokens * kKronRows * kN / 4) {}

  __device__ void run() {
    const int passes = p_.groups_per_pass.divide((p_.input.tokens - 1) / kTokens - share_.lane) + 1;
    Ring ring(shared_base(), p_.stages, p_.smem.stage_bytes, p_.smem.second_in_stage, term_source(), share_.terms,
              passes);
    const float scale = p_.output.load_scale();
#pragma unroll 1
    for (int pass = 0; pass < p_.x_buffers; ++pass) load_x(pass);
    prefetch_bias(p_.output, share_, p_.input.left_first, kKronRows, kN);
    cluster_.open(thread_ == 0);
    __syncthreads();
    cluster_.wait_until_open();

#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      if (token_of(pass) >= p_.input.tokens) return stand_by(ring);
      if (p_.x_buffers == 1)
        wait_for_copies<0>();
      else
        wait_for_copies<1>();
      Mma::Copy::fence();
      sync();
      Sums y;
      contract(ring, x_address(pass), y);
      sync();
      load_x(pass + p_.x_buffers);
      if (p_.input.left_first) {
        store<true>({p_.output, share_, scale, token_of(pass)}, y);
      } else {
        store<false>({p_.output, share_, scale, token_of(pass)}, y);
      }
    }
  }

 private:
  __device__ void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(group_ + 1), "n"(kWarpgroupThreads) : "memory");
  }

  /// Lanes come before warpgroups, so that a last, partial pass is spread over all the blocks.
  __device__ int64_t token_of(int pass) const {
    return (int64_t{pass} * p_.groups_per_pass.divisor + group_ * p_.schedule.lanes + share_.lane) * kTokens;
  }

  __device__ uint32_t x_address(int pass) const { return memory_ + (pass & (p_.x_buffers - 1)) * p_.smem.x_bytes; }

  __device__ void load_x(int pass) const {
    if (token_of(pass) < p_.input.tokens) {
      X::template load<T>(p_.input, x_address(pass), token_of(pass), 0, p_.chunks, thread_, kWarpgroupThreads);
    }
    commit_copies();
  }

  /// Rows past the factors' ends are not copied. What is there instead only reaches outputs that are dropped.
  __device__ TermSource term_source() const {
    const int first_row_bytes = p_.input.padded_k * sizeof(T);
    const int second_row_bytes = p_.padded_j * sizeof(T);
    const char* term = p_.factors + share_.term_begin * p_.term_bytes;
    return {term + int64_t{share_.m_begin} * first_row_bytes,
            term + p_.second_in_term + int64_t{share_.n_begin} * second_row_bytes, p_.term_bytes,
            static_cast<uint32_t>(min(kKronRows, p_.padded_m - share_.m_begin) * first_row_bytes),
            static_cast<uint32_t>(min(kN, p_.padded_n - share_.n_begin) * second_row_bytes)};
  }

  /// A group with no tokens left still lets the others' terms stream.
  __device__ void stand_by(Ring& ring) const {
#pragma unroll 1
    for (int term = 0; term < share_.terms; ++term) {
      ring.acquire();
      ring.release();
    }
  }

  /// Each step queues one chunk's second product together with the next chunk's first, so it waits only once.
  __device__ void contract(Ring& ring, uint32_t x, Sums& y) const {
    const Mma mma(p_.input, p_.padded_j);
    float t[kTokens * kJ / 2];
    bool has_sums = false;
    const auto second = [&](uint32_t stage, int chunk) {
      Mma::template wait<0>(t);
      uint32_t operand[kTokens * kJ / 4];
#pragma unroll
      for (int i = 0; i < kTokens * kJ / 4; ++i) operand[i] = pack_pair<T>(t[2 * i], t[2 * i + 1]);
      mma.second(y, operand, stage + p_.smem.second_in_stage + chunk * kJ * kBrickRowBytes, has_sums);
      has_sums = true;
    };

    uint32_t stage = ring.acquire();
    int chunk = 0;
    mma.first(t, stage, x);
#pragma unroll 1
    for (int steps = share_.terms * p_.chunks; steps > 1; --steps) {
      const int next_chunk = chunk + 1 == p_.chunks ? 0 : chunk + 1;
      const uint32_t next_stage = next_chunk == 0 ? ring.acquire() : stage;
      second(stage, chunk);
      mma.first(t, next_stage, x + next_chunk * X::chunk_bytes(p_.input));
      Mma::template wait<1>();
      if (next_chunk == 0) ring.release();
      chunk = next_chunk;
      stage = next_stage;
    }
    second(stage, chunk);
    Mma::template wait<0>(reinterpret_cast<float(&)[kTokens * kN / 2]>(y));
    ring.release();
  }

  template <bool kLeftFirst>
  __device__ void store(const Patch<T, kKronRows, kN, kLeftFirst>& patch, const Sums& y) const {
    const uint32_t staged = memory_ + p_.smem.staged_in_group;
    const int m = thread_ / 32 * 16 + lane_index() / 4;
    const int n = lane_index() % 4 * 2;
#pragma unroll 1
    for (int done = 0; done < kTokens; done += kTokensPerPass) {
      if (done > 0) sync();
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        if (g - g % kTokensPerPass != done) continue;
#pragma unroll
        for (int i = 0; i < kN / 2; i += 2) {
          patch.template stage<true>(staged + g % kTokensPerPass * patch.kTokenBytes, m + i % 4 * 4, n + i / 4 * 8,
                                     y[g][i], y[g][i + 1]);
        }
      }
      sync();
      patch.template drain<kTokensPerPass, 4>(staged, done, 1, cluster_, thread_, kWarpgroupThreads);
    }
    patch.finish(cluster_, thread_, kWarpgroupThreads);
  }

  const KronParams<T>& p_;
  const Share share_;
  const int group_, thread_;
  const uint32_t memory_;
  const ClusterSum cluster_;
};

template <class Mma>
__global__ __launch_bounds__(max_warpgroups(Mma::kTile) * kWarpgroupThreads,
                             1) void kron_kernel(const __grid_constant__ KronParams<typename Mma::Element> params) {
  KronGroup<Mma>(params).run();
}

template <template <class, int, int, int> class Mma, class T, const auto& kTiles>
void launch_kron(const Job& job) {
  const PackLayout& pack = job.layout();
  const Tiling& tiling = job.plan.tiling;
  const HalfPlacement second = placement_of(pack).second;
  const KronParams<T> params{.input = Input(job, pack.padded_k),
                             .output = Output<T>(job),
                             .schedule = Schedule(job.plan),
                             .smem = KronSmem(pack, tiling),
                             .factors = reinterpret_cast<const char*>(job.factors()),
                             .term_bytes = second.term_stride * int64_t{sizeof(T)},
                             .second_in_term = second.base * int64_t{sizeof(T)},
                             .padded_m = static_cast<int>(pack.padded_m),
                             .padded_n = second.padded_rows,
                             .padded_j = second.padded_columns,
                             .chunks = second.padded_columns / tiling.j,
                             .stages = tiling.stages,
                             .x_buffers = tiling.x_buffers,
                             .groups_per_pass = cutlass::FastDivmod(tiling.lanes * tiling.warps / 4)};
  with_tile<kTiles>(tiling, [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    launch<kron_kernel<Mma<T, kTile.tokens, kTile.j, kTile.n>>>(
        {params.schedule.blocks(), tiling.warps * 32, params.smem.total, tiling.split}, job.call.stream, params);
  });
}

}  // namespace ttfuse::cuda
