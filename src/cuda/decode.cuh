// The decode kernel, for few tokens. A block keeps one 8 x n output patch, so that even one token fills much of the
// chip. Its warps share out the terms, two at a time as the 16 rows of the first product, and the columns of x.
#pragma once

#include "cuda/patch.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

/// The part of a block's sum that its shared memory holds at once.
struct Round {
  int term_begin, terms;
  int j_begin, chunks;
};

template <class T, class Source>
struct DecodeParams {
  Input input;
  Output<T> output;
  Schedule schedule;
  DecodeSmem smem;
  int padded_j, slab, stages;
  Source source;
};

/// `Source` fills shared memory with a round's factors, as bricks of Source::Math: 8 x padded_k of F and n x slab of
/// S for each term.
template <class T, class Source, int kTokens, int kJ, int kN>
class DecodeBlock {
  using Math = typename Source::Math;
  using X = XTile<Math, kTokens, kJ>;
  using Sums = float[kTokens][kN / 16][4];

 public:
  __device__ explicit DecodeBlock(const DecodeParams<T, Source>& params)
      : p_(params),
        share_(p_.schedule.share(kDecodeRows, kN)),
        memory_(shared_base()),
        cluster_(p_.schedule.split_log2, share_.part, memory_, memory_ + p_.smem.inbox,
                 kTokens * kDecodeRows * kN / 4) {}

  __device__ void run() {
    const float scale = p_.output.load_scale();
    const bool has_one_round = share_.terms <= p_.stages && p_.padded_j <= p_.slab;
    bool is_first = true;
#pragma unroll 1
    for (int64_t token = share_.lane * kTokens; token < p_.input.tokens; token += p_.schedule.lanes * kTokens) {
      Sums y = {};
#pragma unroll 1
      for (int j = 0; j < p_.padded_j; j += p_.slab) {
#pragma unroll 1
        for (int term = 0; term < share_.terms; term += p_.stages) {
          const Round round{share_.term_begin + term, min(p_.stages, share_.terms - term), j,
                            static_cast<int>(static_cast<unsigned>(min(p_.slab, p_.padded_j - j)) / kJ)};
          if (!is_first) __syncthreads();
          // The factors go first: they come from device memory, and x most likely from L2.
          if (is_first || !has_one_round) p_.source.template load<kJ, kN>(p_, share_, round, memory_);
          if (term == 0)
            X::template load<T>(p_.input, memory_ + p_.smem.x, token, j, round.chunks, threadIdx.x, blockDim.x);
          commit_copies();
          if (is_first) {
            prefetch_bias(p_.output, share_, p_.input.left_first, kDecodeRows, kN);
            cluster_.open(threadIdx.x == 0);
          }
          is_first = false;
          wait_for_copies<0>();
          __syncthreads();
          contract(round, y);
        }
      }
      cluster_.wait_until_open();
      if (p_.input.left_first) {
        store<true>({p_.output, share_, scale, token}, y);
      } else {
        store<false>({p_.output, share_, scale, token}, y);
      }
    }
  }

 private:
  __device__ void contract(const Round& round, Sums& y) const {
    const int lane = lane_index();
    const int first_bytes = kDecodeRows * p_.input.padded_k * sizeof(Math);
    const int brick_row_bytes = kBrickRows * p_.slab * sizeof(Math);
    const int even_terms = (round.terms + 1) & ~1;
    int term = 2 * warp_index();
    int chunk = 0;
#pragma unroll 1
    for (;; term += blockDim.x / 16) {
      for (; term >= even_terms && chunk < round.chunks; term -= even_terms) ++chunk;
      if (chunk == round.chunks) return;
      const bool has_partner = term + 1 < round.terms;

      float t[kTokens * kJ / 2];
      const uint32_t f_row = memory_ + p_.smem.first + (term + (has_partner ? lane / 8 % 2 : 0)) * first_bytes +
                             lane / 16 * kBrickBytes + lane % 8 * kBrickRowBytes;
      X::multiply(p_.input, t, f_row, memory_ + p_.smem.x + chunk * X::chunk_bytes(p_.input));

      const uint32_t s_row = memory_ + p_.smem.second + (term * kN / kBrickRows + lane / 8 % 2) * brick_row_bytes +
                             chunk * kJ * kBrickRows * sizeof(Math) + lane / 16 * kBrickBytes +
                             lane % 8 * kBrickRowBytes;
      add_second(y, t, s_row, brick_row_bytes);
      if (has_partner) add_second(y, t + 2, s_row + kN / kBrickRows * brick_row_bytes, brick_row_bytes);
    }
  }

  /// Y^T += S T^T for one term, whose 8 rows of T are values 0 and 1 of every four at `t`.
  __device__ static void add_second(Sums& y, const float* t, uint32_t s_row, int brick_row_bytes) {
    constexpr int kStepColumns = 32 / sizeof(Math);
#pragma unroll
    for (int step = 0; step < kJ / kStepColumns; ++step) {
#pragma unroll
      for (int tile = 0; tile < kN / 16; ++tile) {
        const uint4 s = load_bricks(s_row + 2 * tile * brick_row_bytes + 2 * step * kBrickBytes);
#pragma unroll
        for (int g = 0; g < kTokens; ++g) {
          const float* v = t + (g * kJ + step * kStepColumns) / 2;
          if constexpr (sizeof(Math) == 2) {
            warp_mma<Math>(y[g][tile], s, pack_pair<Math>(v[0], v[1]), pack_pair<Math>(v[4], v[5]));
          } else {
            warp_mma<Math>(y[g][tile], s, __float_as_uint(v[0]), __float_as_uint(v[1]));
          }
        }
      }
    }
  }

  template <bool kLeftFirst>
  __device__ void store(const Patch<T, kDecodeRows, kN, kLeftFirst>& patch, const Sums& y) const {
    const uint32_t staged = memory_ + p_.smem.staged;
#pragma unroll
    for (int g = 0; g < kTokens; ++g) {
#pragma unroll
      for (int n = 0; n < kN; n += 8) {
        const float* pair = y[g][n / 16] + n % 16 / 4;
        patch.template stage<false>(staged + (threadIdx.x / 32 * kTokens + g) * patch.kTokenBytes, lane_index() % 4 * 2,
                                    n + lane_index() / 4, pair[0], pair[1]);
      }
    }
    __syncthreads();
    patch.template drain<kTokens, 1>(staged, 0, blockDim.x / 32, cluster_, threadIdx.x, blockDim.x);
    patch.finish(cluster_, threadIdx.x, blockDim.x);
  }

  const DecodeParams<T, Source>& p_;
  const Share share_;
  const uint32_t memory_;
  const ClusterSum cluster_;
};

template <class T, class Source, int kTokens, int kJ, int kN>
__global__ __launch_bounds__(kMaxDecodeWarps * 32,
                             1) void decode_kernel(const __grid_constant__ DecodeParams<T, Source> params) {
  DecodeBlock<T, Source, kTokens, kJ, kN>(params).run();
}

template <class T, const auto& kTiles, class Source>
void launch_decode_from(const Job& job, const Source& source, int64_t padded_k, int64_t padded_j) {
  const Tiling& tiling = job.plan.tiling;
  const DecodeParams<T, Source> params{
      .input = Input(job, padded_k),
      .output = Output<T>(job),
      .schedule = Schedule(job.plan),
      .smem = DecodeSmem(padded_k, job.plan.factors.first, sizeof(typename Source::Math), tiling),
      .padded_j = static_cast<int>(padded_j),
      .slab = tiling.slab,
      .stages = tiling.stages,
      .source = source};
  with_tile<kTiles>(tiling, [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    launch<decode_kernel<T, Source, kTile.tokens, kTile.j, kTile.n>>(
        {params.schedule.blocks(), tiling.warps * 32, static_cast<int64_t>(job.plan.smem_bytes), tiling.split},
        job.call.stream, params);
  });
}

}  // namespace ttfuse::cuda
