// The lowrank kernel: hidden = x F^T in shared memory, then y = hidden S^T. The warps share out the input's columns in
// the first product and the output's in the second.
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
  int warps, patch_n;
  uint32_t hidden, hidden_pitch;
  Output<T> output;
  Ranks ranks;
};

/// A block's tokens at one rank.
template <class T, class Ranks, int kTiles, bool kAligned>
class LowrankPass {
  using Product = Panel<T, kTiles>;
  using Step = typename Product::Step;

 public:
  using Params = LowrankParams<T, Ranks>;
  static constexpr int kTokens = 16 * kTiles;

  /// Bit i of `rows` says whether the block's token i has this rank.
  __device__ LowrankPass(const Params& params, int rank, uint32_t rows)
      : p_(params),
        rank_(p_.ranks.resolve(p_.factors, p_.terms, rank)),
        rows_(rows),
        padded_terms_(round_up<uint32_t>(rank_.packed_terms, kTermMultiple)),
        token_(blockIdx.x * kTokens),
        n_begin_(blockIdx.y * p_.patch_n + threadIdx.x / 32 * kPanel),
        n_end_(min((blockIdx.y + 1) * p_.patch_n, p_.output.features)) {}

  __device__ void run() const {
    Step next;
    float scale;
    Product product;
    // S is as cold as F, so it is asked for as soon as F's first loads are on their way.
    project(product, 0, [&] {
      load_second(next, n_begin_, 0);
      scale = rank_.load_scale<T>();
      p_.output.prefetch_bias(0, n_begin_ + lane_index());
      prefetch_first();
    });
    reduce(product, 0);
#pragma unroll 1
    for (int term = kPanel; term < rank_.terms; term += kPanel) {
      project(product = {}, term, [] {});
      reduce(product, term);
    }
    if (p_.output.template is_bare<8>())
      expand<true>(next, scale);
    else
      expand<false>(next, scale);
  }

 private:
  /// The steps that a warp loads before it uses any, as the first product is all latency.
  static constexpr int kBatch = kAligned ? lowrank_batch(sizeof(T)) : 1;

  __device__ const T* first() const { return reinterpret_cast<const T*>(rank_.factors); }

  __device__ uint32_t hidden_at(int row, int term) const {
    return shared_base() + p_.hidden + row * p_.hidden_pitch + term * sizeof(T);
  }

  __device__ static uint32_t partial_at(int warp, int row, int column) {
    return shared_base() + ((warp * kTokens + row) * LowrankSmem::kPartialPitch + column) * sizeof(float);
  }

  /// The grid asks L2 for all of F, so that only a warp's first batch waits for device memory.
  __device__ void prefetch_first() const {
    const uint64_t at =
        ((uint64_t{blockIdx.y} * gridDim.x + blockIdx.x) * p_.warps * 32 + threadIdx.x) * (64 / sizeof(T));
    if (at < uint64_t{p_.padded_k} * rank_.terms) prefetch(first() + at);
  }

  __device__ uint4 load_x(const T* row, int column) const {
    if constexpr (kAligned) {
      return load_or_zero(row + column, column < p_.input.k);
    } else {
      Vector<T, Product::kLaneValues> vector;
#pragma unroll
      for (int i = 0; i < Product::kLaneValues; ++i) vector.values[i] = column + i < p_.input.k ? row[column + i] : T{};
      return reinterpret_cast<const uint4&>(vector);
    }
  }

  /// This warp's part of kPanel columns of hidden, from `term` on. Tokens past the last repeat it, and are dropped
  /// later.
  template <class Meanwhile>
  __device__ void project(Product& product, int term, Meanwhile meanwhile) const {
    const T* x[2 * kTiles];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      x[i] = reinterpret_cast<const T*>(p_.input.x +
                                        min(token_ + Product::a_row(i), p_.input.tokens - 1) * p_.input.token_bytes);
    }
    const T* rows = first() + uint64_t{p_.padded_k} * (term + Product::b_row(0));
    const int rows_left = rank_.terms - term - Product::b_row(0);
    Step steps[kBatch];
    const auto load = [&](int begin) {
#pragma unroll
      for (int s = 0; s < kBatch; ++s) {
        const int column = begin + s * Product::kDepth + Product::lane_depth();
#pragma unroll
        for (int i = 0; i < 4; ++i)
          steps[s].b[i] = load_or_zero(rows + (2 * i * p_.padded_k + column), column < p_.input.k && 2 * i < rows_left);
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) steps[s].a[i] = load_x(x[i], column);
      }
    };
    int begin = threadIdx.x / 32 * kBatch * Product::kDepth;
    load(begin);
    meanwhile();
#pragma unroll 1
    for (;;) {
#pragma unroll
      for (const Step& step : steps) product.add(step);
      begin += p_.warps * kBatch * Product::kDepth;
      if (begin >= p_.input.k) return;
      load(begin);
    }
  }

  __device__ void reduce(const Product& product, int term) const {
    product.for_each_run([&](int row, int column, const float(&sums)[8]) {
      if (token_ + row < p_.input.tokens)
        store_rounded(&shared_at<float>(partial_at(threadIdx.x / 32, row, column)), sums);
    });
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < min(kTokens, p_.input.tokens - token_) * kPanel; i += p_.warps * 32) {
      const float sum = sum_in_shared<float, 8>(partial_at(0, i / kPanel, i % kPanel),
                                                partial_at(1, 0, 0) - partial_at(0, 0, 0), p_.warps);
      shared_at<T>(hidden_at(i / kPanel, term + i % kPanel)) = T(sum);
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
        for (int i = 0; i < 2 * kTiles; ++i)
          step.a[i] = shared_at<uint4>(hidden_at(Product::a_row(i), term + Product::lane_depth()));
        term += Product::kDepth;
        const bool is_last = term >= rank_.terms;
        load_second(next, is_last ? n + p_.warps * kPanel : n, is_last ? 0 : term);
        product.add(step);
      } while (term < rank_.terms);
      product.for_each_run([&](int row, int column, float(&sums)[8]) {
#pragma unroll
        for (float& sum : sums) sum *= scale;
        if (!Ranks::kOnDevice || rows_ >> row & 1)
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
    const uint32_t token = blockIdx.x * Pass::kTokens + lane_index();
    const bool has_token = lane_index() < Pass::kTokens && token < params.input.tokens;
    const int own_rank = has_token ? params.ranks.read(token) : -1;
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
                                 .patch_n = tiling.n,
                                 .hidden = static_cast<uint32_t>(smem.hidden),
                                 .hidden_pitch = static_cast<uint32_t>(smem.hidden_pitch),
                                 .output = Output<T>(job, job.out_features()),
                                 .ranks = ranks};
  // With j = 1 a token is one row, whichever half goes first.
  const bool is_aligned = common_alignment(params.input.x, params.input.token_bytes, params.input.k * sizeof(T)) == 16;
  const Grid grid{dim3(tiling.lanes, ceil_div(job.out_features(), tiling.n)), dim3(tiling.warps * 32),
                  job.plan.smem_bytes};
  const auto launch_tiles = [&]<int kTiles>() {
    if (is_aligned) return launch<lowrank_kernel<LowrankPass<T, Ranks, kTiles, true>>>(grid, job.call.stream, params);
    launch<lowrank_kernel<LowrankPass<T, Ranks, kTiles, false>>>(grid, job.call.stream, params);
  };
  if (tiling.tokens == 16) return launch_tiles.template operator()<1>();
  launch_tiles.template operator()<2>();
}

}  // namespace

template <>
void launch_lowrank<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  if (job.plan.rank_source == RankSource::host) return launch_with<T>(job, HostRank(job));
  launch_with<T>(job, DeviceRanks(job));
}

}  // namespace ttfuse::cuda
