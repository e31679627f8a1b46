// The lowrank kernel: hidden = x F^T in shared memory, then y = hidden S^T. The warps share out the input's columns in
// the first product and the output's in the second.
#include "cuda/cluster.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/input.cuh"
#include "cuda/panel.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {
namespace {

template <class T>
struct LowrankParams {
  Input input;
  const T* first;
  const T* second;
  uint32_t padded_k, padded_terms;
  int terms, patch_n;
  uint32_t hidden, hidden_pitch;
  Output<T> output;
};

template <class T, int kTiles>
class LowrankBlock {
  using Product = Panel<T, kTiles>;
  using Step = typename Product::Step;
  static constexpr int kTokens = 16 * kTiles;

 public:
  __device__ explicit LowrankBlock(const LowrankParams<T>& params)
      : p_(params),
        token_(blockIdx.x * kTokens),
        n_begin_(blockIdx.y * p_.patch_n + threadIdx.x / 32 * kPanel),
        n_end_(min((blockIdx.y + 1) * p_.patch_n, p_.output.features)) {}

  __device__ void run() const {
    // S is as cold as F, so its first values are asked for before the first product.
    Step next;
    load_second(next, n_begin_, 0);
    const float scale = p_.output.load_scale();
    p_.output.prefetch_bias(0, n_begin_ + lane_index());
    int term = 0;
#pragma unroll 1
    do {
      if (p_.input.alignment == 16)
        project<true>(term);
      else
        project<false>(term);
      term += kPanel;
    } while (term < p_.terms);
    if (p_.output.template is_bare<8>())
      expand<true>(next, scale);
    else
      expand<false>(next, scale);
  }

 private:
  __device__ uint32_t hidden_at(int row, int term) const {
    return shared_base() + p_.hidden + row * p_.hidden_pitch + term * sizeof(T);
  }

  __device__ static uint32_t partial_at(int warp, int row, int column) {
    return shared_base() + ((warp * kTokens + row) * LowrankSmem::kPartialPitch + column) * sizeof(float);
  }

  template <bool kAligned>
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

  /// kPanel columns of hidden, from `term` on. Tokens and terms past the last repeat it, and are dropped later.
  template <bool kAligned>
  __device__ void project(int term) const {
    // Several steps are loaded before any is used, as this product is all latency.
    constexpr int kBatch = kAligned ? 4 : 1;
    constexpr int kStride = kPanelWarps * Product::kDepth;
    const T* x[2 * kTiles];
    const T* first[4];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      x[i] = reinterpret_cast<const T*>(p_.input.x +
                                        min(token_ + Product::a_row(i), p_.input.tokens - 1) * p_.input.token_bytes);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      first[i] = p_.first + uint64_t{p_.padded_k} * min(term + Product::b_row(i), p_.terms - 1);

    Product product;
#pragma unroll 1
    for (int begin = threadIdx.x / 32 * Product::kDepth; begin < p_.input.k; begin += kBatch * kStride) {
      Step steps[kBatch];
#pragma unroll
      for (int s = 0; s < kBatch; ++s) {
        const int column = begin + s * kStride + Product::lane_depth();
#pragma unroll
        for (int i = 0; i < 4; ++i) steps[s].b[i] = load_or_zero(first[i] + column, column < p_.input.k);
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) steps[s].a[i] = load_x<kAligned>(x[i], column);
      }
#pragma unroll
      for (const Step& step : steps) product.add(step);
    }
    product.for_each_run([&](int row, int column, const float(&sums)[8]) {
      store_rounded(&shared_at<float>(partial_at(threadIdx.x / 32, row, column)), sums);
    });
    __syncthreads();
    if (const int row = threadIdx.x / 8, column = threadIdx.x % 8 * 4; row < kTokens) {
      const float4 sum = sum_in_shared<float4, kPanelWarps>(partial_at(0, row, column),
                                                            partial_at(1, 0, 0) - partial_at(0, 0, 0), kPanelWarps);
      const int count = p_.terms - term - column;
      store_rounded(&shared_at<T>(hidden_at(row, term + column)),
                    {count > 0 ? sum.x : 0, count > 1 ? sum.y : 0, count > 2 ? sum.z : 0, count > 3 ? sum.w : 0});
    }
    __syncthreads();
  }

  __device__ void load_second(Step& step, int n, int term) const {
    const T* from = p_.second + uint64_t{p_.padded_terms} * (n + Product::b_row(0)) + term + Product::lane_depth();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      step.b[i] = load_or_zero(from + 2 * i * p_.padded_terms, n < n_end_ && term + Product::lane_depth() < p_.terms);
    }
  }

  template <bool kBare>
  __device__ void expand(Step next, float scale) const {
#pragma unroll 1
    for (int n = n_begin_; n < n_end_; n += kPanelWarps * kPanel) {
      Product product;
      int term = 0;
#pragma unroll 1
      do {
        Step step = next;
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i)
          step.a[i] = shared_at<uint4>(hidden_at(Product::a_row(i), term + Product::lane_depth()));
        term += Product::kDepth;
        load_second(next, term < p_.terms ? n : n + kPanelWarps * kPanel, term < p_.terms ? term : 0);
        product.add(step);
      } while (term < p_.terms);
      product.for_each_run([&](int row, int column, float(&sums)[8]) {
#pragma unroll
        for (float& sum : sums) sum *= scale;
        p_.output.template store_run<kBare>(token_ + row, 0, n + column, sums);
      });
    }
  }

  const LowrankParams<T>& p_;
  const uint32_t token_;
  const int n_begin_, n_end_;
};

template <class T, int kTiles>
__global__ __launch_bounds__(kPanelWarps * 32, 1) void lowrank_kernel(const __grid_constant__ LowrankParams<T> params) {
  LowrankBlock<T, kTiles>(params).run();
}

}  // namespace

void launch_lowrank(const Job& job) {
  with_element(job.operands.dtype, [&]<class T>(T) {
    const Tiling& tiling = job.plan.tiling;
    const auto [first, second, elements] = placement_of(job.layout());
    const auto* factors = reinterpret_cast<const T*>(job.factors());
    const LowrankSmem smem(job.plan.factors.terms, sizeof(T), tiling);
    LowrankParams<T> params{.input = Input(job),
                            .first = factors,
                            .second = factors + second.base,
                            .padded_k = static_cast<uint32_t>(first.padded_columns),
                            .padded_terms = static_cast<uint32_t>(second.padded_terms),
                            .terms = static_cast<int>(job.plan.factors.terms),
                            .patch_n = tiling.n,
                            .hidden = static_cast<uint32_t>(smem.hidden),
                            .hidden_pitch = static_cast<uint32_t>(smem.hidden_pitch),
                            .output = Output<T>(job, job.out_features())};
    // With j = 1 a token is one row, whichever half goes first.
    params.input.alignment = common_alignment(params.input.x, params.input.token_bytes, first.columns * sizeof(T));
    const Grid grid{dim3(tiling.lanes, ceil_div(second.rows, tiling.n)), kPanelWarps * 32, job.plan.smem_bytes};
    if (tiling.tokens == 16) {
      launch<lowrank_kernel<T, 1>>(grid, job.call.stream, params);
    } else {
      launch<lowrank_kernel<T, 2>>(grid, job.call.stream, params);
    }
  });
}

}  // namespace ttfuse::cuda
