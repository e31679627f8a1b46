// The lowrank kernel: hidden = x F^T in shared memory, then y = hidden S^T. The warps share out the input's columns in
// the first product and the output's in the second. A cluster's blocks, which have different outputs, share out the
// input's columns too.
#include "cuda/cluster.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/input.cuh"
#include "cuda/panel.cuh"
#include "cuda/ranks.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {
namespace {

template <class T, class Ranks>
struct LowrankParams {
  const char* factors;
  uint32_t padded_k;
  int terms;
  Input input;
  int warps, split, patch_n;
  uint32_t hidden, hidden_pitch, inbox;
  Output<T> output;
  Ranks ranks;
};

/// A block's tokens at one rank.
template <class T, class Ranks, int kBlockTokens, bool kAligned>
class LowrankPass {
  using Product = Panel<T, ceil_div(kBlockTokens, 16)>;
  using Step = typename Product::Step;
  /// The first product has the terms as its rows, so that F's fragments load straight into place.
  static constexpr int kTokenTiles = kBlockTokens / 8;
  static constexpr int kTermTiles = kPanel / kFragmentTerms;
  using Partial = Vector<float, 4>[kTermTiles][kTokenTiles];

 public:
  using Params = LowrankParams<T, Ranks>;
  static constexpr int kTokens = kBlockTokens;

  __device__ static uint32_t first_token() { return blockIdx.y * kTokens; }

  /// Bit i of `rows` says whether the block's token i has this rank.
  __device__ LowrankPass(const Params& params, int rank, uint32_t rows)
      : p_(params),
        rank_(p_.ranks.resolve(p_.factors, p_.terms, rank)),
        rows_(rows),
        padded_terms_(round_up<uint32_t>(rank_.packed_terms, kFragmentTerms)),
        token_(first_token()),
        n_begin_(blockIdx.x * p_.patch_n + threadIdx.x / 32 * kPanel),
        n_end_(min((blockIdx.x + 1) * p_.patch_n, p_.output.features)) {}

  __device__ void run() const {
    prefetch_together(rank_.factors, padded_terms_ * (p_.padded_k + p_.output.features) * sizeof(T), threadIdx.x / 32);
    Step next;
    float scale;
    int term = 0;
#pragma unroll 1
    do {
      Partial partial = {};
      project(partial, term, [&] {
        if (is_split()) inbox().open(threadIdx.x == 0, p_.split * ceil_div(rank_.terms, kPanel) * kPartialBytes);
        p_.output.prefetch_bias(0, n_begin_ + lane_index());
        scale = rank_.load_scale<T>();
      });
      load_second(next, n_begin_, 0);
      reduce(partial, term);
      term += kPanel;
    } while (term < rank_.terms);
    if (is_split()) gather();
    if (p_.output.template is_bare<8>())
      expand<true>(next, scale);
    else
      expand<false>(next, scale);
  }

 private:
  /// The steps that a warp loads before it uses any, as the first product is all latency.
  static constexpr int kBatch = kAligned ? lowrank_batch(kTokens, sizeof(T)) : 1;

  static constexpr int kPartialBytes = 32 * sizeof(Partial);
  using Pair = Vector<float, 2>;

  __device__ bool is_split() const { return Inbox::kExists && p_.split > 1; }
  __device__ int part() const { return is_split() ? blockIdx.x & (p_.split - 1) : 0; }
  __device__ static Inbox inbox() { return {{shared_base()}}; }

  __device__ const T* first() const { return reinterpret_cast<const T*>(rank_.factors); }

  __device__ uint32_t hidden_at(int row, int term) const {
    return shared_base() + p_.hidden + row * p_.hidden_pitch + term * sizeof(T);
  }

  /// Past x's last column a lane reads the nearest ones instead, which meet zeros of F.
  __device__ uint4 load_x(const T* row, int column) const {
    constexpr int kCount = Product::kLaneValues;
    if constexpr (kAligned) {
      return *reinterpret_cast<const uint4*>(row + static_cast<uint32_t>(min(column, p_.input.k - kCount)));
    } else {
      Vector<T, kCount> vector;
#pragma unroll
      for (int i = 0; i < kCount; ++i) vector.values[i] = row[min(column + i, p_.input.k - 1)];
      return reinterpret_cast<const uint4&>(vector);
    }
  }

  /// This warp's part of kPanel hidden values from `term` on. Tokens past the last repeat it, and are dropped later.
  template <class Meanwhile>
  __device__ void project(Partial& partial, int term, Meanwhile meanwhile) const {
    const T* x[kTokenTiles];
#pragma unroll
    for (int i = 0; i < kTokenTiles; ++i) {
      x[i] = reinterpret_cast<const T*>(p_.input.x +
                                        min(token_ + Product::a_row(i), p_.input.tokens - 1) * p_.input.token_bytes);
    }
    const bool has_second_tile = term + kFragmentTerms < rank_.terms;
    const int warp = warp_index() * p_.split + part();
    const int warps = p_.warps * p_.split;
#pragma unroll 1
    for (int begin = 0; begin < p_.input.k; begin += warps * kBatch * Product::kDepth) {
      uint4 f[kBatch][kTermTiles][2] = {}, tokens[kBatch][kTokenTiles] = {};
      const auto column_of = [&](int step) { return begin + (step * warps + warp) * Product::kDepth; };
#pragma unroll
      for (int s = 0; s < kBatch; ++s) {
        if (column_of(s) >= p_.input.k) break;
        const auto* from =
            reinterpret_cast<const uint4*>(first() + uint64_t{p_.padded_k} * term + column_of(s) * kFragmentTerms) +
            lane_index();
#pragma unroll
        for (int i = 0; i < 2 * kTermTiles; ++i) {
          if (i < 2 || has_second_tile) f[s][i / 2][i % 2] = from[i / 2 * p_.padded_k * sizeof(T) + i % 2 * 32];
        }
#pragma unroll
        for (int i = 0; i < kTokenTiles; ++i) tokens[s][i] = load_x(x[i], column_of(s) + Product::lane_depth());
      }
      if (begin + term == 0) meanwhile();
#pragma unroll
      for (int s = 0; s < kBatch; ++s) {
        if (column_of(s) >= p_.input.k) break;
#pragma unroll
        for (int tile = 0; tile < kTermTiles; ++tile) {
          if (tile > 0 && !has_second_tile) break;
#pragma unroll
          for (int i = 0; i < kTokenTiles; ++i) {
            warp_mma<T>(partial[tile][i].values, f[s][tile][0], tokens[s][i].x, tokens[s][i].y);
            warp_mma<T>(partial[tile][i].values, f[s][tile][1], tokens[s][i].z, tokens[s][i].w);
          }
        }
      }
    }
  }

  /// Rounds pair `index` of the partial sums of all the panels into hidden.
  __device__ void store_hidden(unsigned index, Pair pair) const {
    const int term = index / (64 * kTokenTiles) * kFragmentTerms + index % 2 * 8 + index / 8 % 8;
    const int token = index / 64 % kTokenTiles * 8 + index / 2 % 4 * 2;
#pragma unroll
    for (int e = 0; e < 2; ++e)
      shared_at<T>(hidden_at(token + e, term)) = T(term < rank_.terms ? pair.values[e] : 0.0F);
  }

  /// Adds up the warps' parts: into hidden, or for every block of the cluster.
  __device__ void reduce(const Partial& partial, int term) const {
    const uint32_t partials = shared_base() + LowrankSmem::kPartials;
#pragma unroll
    for (int i = 0; i < kTermTiles * kTokenTiles; ++i) {
      shared_at<Vector<float, 4>>(partials + threadIdx.x / 32 * kPartialBytes +
                                  (32 * i + lane_index()) * sizeof(float4)) = partial[i / kTokenTiles][i % kTokenTiles];
    }
    __syncthreads();
    if (is_split() && term == 0) Inbox::wait_until_open();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < kPartialBytes / sizeof(Pair); i += p_.warps * 32) {
      const Pair pair = sum_power_of_two<Pair, 4>(partials + i * sizeof(Pair), kPartialBytes, p_.warps);
      const unsigned index = term / kPanel * kPartialBytes / sizeof(Pair) + i;
      if (!is_split()) {
        store_hidden(index, pair);
        continue;
      }
      const uint32_t address =
          shared_base() + p_.inbox + part() * ceil_div(rank_.terms, kPanel) * kPartialBytes + index * sizeof(Pair);
#pragma unroll 2
      for (int block = 0; block < p_.split; ++block) inbox().send(block, address, pair);
    }
    __syncthreads();
  }

  __device__ void gather() const {
    const unsigned block_bytes = ceil_div(rank_.terms, kPanel) * kPartialBytes;
    inbox().barrier.wait(0);
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < block_bytes / sizeof(Pair); i += p_.warps * 32) {
      store_hidden(i, sum_power_of_two<Pair, 2>(shared_base() + p_.inbox + i * sizeof(Pair), block_bytes, p_.split));
    }
    __syncthreads();
  }

  __device__ void load_second(Step& step, int n, int term) const {
    const T* from =
        first() + uint64_t{padded_terms_} * (p_.padded_k + n + Product::b_row(0)) + term + Product::lane_depth();
#pragma unroll
    for (int i = 0; i < 4; ++i)
      step.b[i] = load_or_zero(from + 2 * i * padded_terms_, n < n_end_ && term + Product::lane_depth() < rank_.terms);
  }

  template <bool kBare>
  __device__ void expand(Step next, float scale) const {
#pragma unroll 1
    for (int n = n_begin_; n < n_end_; n += p_.warps * kPanel) {
      Product product;
      int term = 0;
#pragma unroll 1
      do {
        Step step = next;
#pragma unroll
        for (int i = 0; i < 2 * ceil_div(kTokens, 16); ++i)
          step.a[i] = shared_at<uint4>(hidden_at(Product::a_row(i), term + Product::lane_depth()));
        term += Product::kDepth;
        const bool is_last = term >= rank_.terms;
        load_second(next, is_last ? n + p_.warps * kPanel : n, is_last ? 0 : term);
        product.add(step);
      } while (term < rank_.terms);
      product.for_each_run([&](int row, int column, float (&sums)[8]) {
#pragma unroll
        for (float& sum : sums) sum *= scale;
        if (row < kTokens && (!Ranks::kOnDevice || rows_ >> row & 1))
          p_.output.template store_run<kBare>(token_ + row, 0, n + column, sums);
      });
    }
  }

  const Params& p_;
  const ActiveRank rank_;
  const uint32_t rows_, padded_terms_, token_;
  const int n_begin_, n_end_;
};

template <class Pass>
__global__ __launch_bounds__(kMaxLowrankWarps * 32,
                             1) void lowrank_kernel(const __grid_constant__ typename Pass::Params params) {
  if constexpr (decltype(params.ranks)::kOnDevice) {
    const uint32_t token = Pass::first_token() + lane_index();
    const bool has_token = lane_index() < Pass::kTokens && token < params.input.tokens;
    const int own_rank = has_token ? params.ranks.read(token) : -1;
    params.ranks.prefetch_packs(params.factors, threadIdx.x / 32);
#pragma unroll 1
    for (uint32_t waiting = __ballot_sync(~0U, has_token); waiting != 0;) {
      const int rank = __shfl_sync(~0U, own_rank, __ffs(waiting) - 1);
      const uint32_t rows = __ballot_sync(~0U, own_rank == rank);
      Pass(params, rank, rows).run();
      waiting &= ~rows;
    }
  } else {
    Pass(params, 0, 0).run();
  }
}

template <class T, class Ranks>
void launch_with(const Job& job, const Ranks& ranks) {
  const Tiling& tiling = job.plan.tiling;
  const LowrankSmem smem(job.plan.factors.terms, sizeof(T), tiling);
  LowrankParams<T, Ranks> params{.factors = reinterpret_cast<const char*>(job.factors()),
                                 .padded_k = static_cast<uint32_t>(job.layout().padded_k),
                                 .terms = static_cast<int>(job.plan.factors.terms),
                                 .input = Input(job),
                                 .warps = tiling.warps,
                                 .split = tiling.split,
                                 .patch_n = tiling.n,
                                 .hidden = static_cast<uint32_t>(smem.hidden),
                                 .hidden_pitch = static_cast<uint32_t>(smem.hidden_pitch),
                                 .inbox = static_cast<uint32_t>(smem.inbox),
                                 .output = Output<T>(job, job.out_features()),
                                 .ranks = ranks};
  // With j = 1 a token is one row, whichever half goes first.
  const bool is_aligned = common_alignment(params.input.x, params.input.token_bytes, params.input.k * sizeof(T)) == 16;
  const Grid grid{
      dim3(round_up(ceil_div(job.out_features(), tiling.n), tiling.split), ceil_div(job.call.tokens, tiling.tokens)),
      dim3(tiling.warps * 32), job.plan.smem_bytes, tiling.split};
  const auto launch_tiles = [&]<int kTokens>() {
    if (is_aligned) return launch<lowrank_kernel<LowrankPass<T, Ranks, kTokens, true>>>(grid, job.call.stream, params);
    launch<lowrank_kernel<LowrankPass<T, Ranks, kTokens, false>>>(grid, job.call.stream, params);
  };
  if (tiling.tokens == 8) return launch_tiles.template operator()<8>();
  if (tiling.tokens == 16) return launch_tiles.template operator()<16>();
  launch_tiles.template operator()<32>();
}

}  // namespace

template <>
void launch_lowrank<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  for_each_grid(job, [](const Job& part) {
    if (part.plan.rank_source == RankSource::host) return launch_with<T>(part, HostRank(part));
    launch_with<T>(part, DeviceRanks(part));
  });
}

}  // namespace ttfuse::cuda
