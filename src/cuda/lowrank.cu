// The lowrank kernel: hidden = x F^T in shared memory, then y = hidden S^T. The warps share out the input's columns in
// the first product and the output's in the second.
#include "cuda/epilogue.cuh"
#include "cuda/panel.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {
namespace {

template <class T>
struct LowrankParams {
  const T* x;
  int64_t x_stride;
  bool x_is_aligned;
  const T* first;
  const T* second;
  int k, padded_k, terms, padded_terms;
  int patch_n, patches;
  LowrankSmem smem;
  Output<T> output;
};

template <class T, int kTiles>
class LowrankBlock {
  using Product = Panel<T, kTiles>;
  static constexpr int kTokens = 16 * kTiles;

 public:
  __device__ explicit LowrankBlock(const LowrankParams<T>& params)
      : p_(params),
        token_(int64_t{blockIdx.x / p_.patches} * kTokens),
        n_begin_(blockIdx.x % p_.patches * p_.patch_n),
        n_end_(min(n_begin_ + p_.patch_n, p_.output.features)) {}

  __device__ void run() const {
    const float scale = p_.output.load_scale();
    prefetch_second();
#pragma unroll 1
    for (int term = 0; term < p_.terms; term += kPanel) {
      if (p_.x_is_aligned)
        project<true>(term);
      else
        project<false>(term);
    }
    if (p_.output.template is_bare<8>())
      expand<true>(scale);
    else
      expand<false>(scale);
  }

 private:
  /// S and the bias are cold, and would otherwise be asked for only after the first product.
  __device__ void prefetch_second() const {
    if (token_ > 0) return;
    const char* rows = reinterpret_cast<const char*>(p_.second + int64_t{n_begin_} * p_.padded_terms);
    const int64_t bytes = int64_t{n_end_ - n_begin_} * p_.padded_terms * sizeof(T);
    for (int64_t at = threadIdx.x * 64; at < bytes; at += blockDim.x * 64) prefetch(rows + at);
    for (int n = n_begin_ + threadIdx.x * 16; n < n_end_; n += blockDim.x * 16) p_.output.prefetch_bias(0, n);
  }

  template <bool kAligned>
  __device__ uint4 x_at(int row, int column) const {
    if (token_ + row >= p_.output.tokens || column >= p_.k) return {};
    const T* from = p_.x + (token_ + row) * p_.x_stride + column;
    if constexpr (kAligned) {
      return load_vector(from);
    } else {
      Vector<T, Product::kLaneValues> vector;
#pragma unroll
      for (int i = 0; i < Product::kLaneValues; ++i) vector.values[i] = column + i < p_.k ? from[i] : T{};
      return reinterpret_cast<const uint4&>(vector);
    }
  }

  __device__ uint32_t hidden_at(int row, int term) const {
    return shared_base() + p_.smem.hidden + row * p_.smem.hidden_pitch + term * sizeof(T);
  }

  __device__ static float4& partial_at(int warp, int row, int column) {
    return shared_at<float4>(shared_base() +
                             ((warp * kTokens + row) * LowrankSmem::kPartialPitch + column) * sizeof(float));
  }

  /// kPanel columns of hidden, from `term` on.
  template <bool kAligned>
  __device__ void project(int term) const {
    // Several steps are loaded before any is used, as this product is all latency.
    constexpr int kBatch = kAligned ? 4 : 1;
    constexpr int kStride = kPanelWarps * Product::kDepth;
    const auto x_at = [&](int row, int column) { return this->template x_at<kAligned>(row, column); };
    const auto first_at = [&](int row, int column) {
      const bool is_inside = term + row < p_.terms && column < p_.padded_k;
      return is_inside ? load_vector(p_.first + int64_t{term + row} * p_.padded_k + column) : uint4{};
    };
    Product product;
#pragma unroll 1
    for (int column = warp_index() * Product::kDepth; column < p_.k; column += kBatch * kStride) {
      typename Product::Step steps[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) steps[i] = Product::load(column + i * kStride, x_at, first_at);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) product.add(steps[i]);
    }
    product.for_each_run([&](int row, int column, const float(&sums)[8]) {
      partial_at(threadIdx.x / 32, row, column) = {sums[0], sums[1], sums[2], sums[3]};
      partial_at(threadIdx.x / 32, row, column + 4) = {sums[4], sums[5], sums[6], sums[7]};
    });
    __syncthreads();
    if (const int row = threadIdx.x / 8, column = threadIdx.x % 8 * 4; row < kTokens) {
      float sums[4] = {};
#pragma unroll
      for (int warp = 0; warp < kPanelWarps; ++warp) {
        const float4 part = partial_at(warp, row, column);
        sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
      }
      store_rounded(&shared_at<T>(hidden_at(row, term + column)), sums);
    }
    __syncthreads();
  }

  template <bool kBare>
  __device__ void expand(float scale) const {
    const auto hidden = [&](int row, int term) { return shared_at<uint4>(hidden_at(row, term)); };
    const auto load = [&](int n, int term) {
      return Product::load(term, hidden, [&](int row, int at) {
        return n < n_end_ ? load_vector(p_.second + int64_t{n + row} * p_.padded_terms + at) : uint4{};
      });
    };
    int n = n_begin_ + warp_index() * kPanel;
    typename Product::Step next = load(n, 0);
#pragma unroll 1
    for (; n < n_end_; n += kPanelWarps * kPanel) {
      Product product;
#pragma unroll 1
      for (int term = 0; term < p_.terms; term += Product::kDepth) {
        typename Product::Step step = next;
        const bool is_last = term + Product::kDepth >= p_.terms;
        next = is_last ? load(n + kPanelWarps * kPanel, 0) : load(n, term + Product::kDepth);
        if (is_last) Product::drop_past(step, p_.terms - term);
        product.add(step);
      }
      product.for_each_run([&](int row, int column, float(&sums)[8]) {
        p_.output.template store<kBare>(token_ + row, 0, n + column, scale, sums);
      });
    }
  }

  const LowrankParams<T>& p_;
  const int64_t token_;
  const int n_begin_, n_end_;
};

template <class T, int kTiles>
__global__ __launch_bounds__(kPanelWarps * 32) void lowrank_kernel(const __grid_constant__ LowrankParams<T> params) {
  LowrankBlock<T, kTiles>(params).run();
}

}  // namespace

void launch_lowrank(const Job& job) {
  with_element(job.operands.dtype, [&]<class T>(T) {
    const Tiling& tiling = job.plan.tiling;
    const auto [first, second, elements] = placement_of(job.layout());
    const auto* factors = reinterpret_cast<const T*>(job.factors());
    const LowrankParams<T> params{
        .x = static_cast<const T*>(job.call.x),
        .x_stride = job.call.x_stride,
        .x_is_aligned = common_alignment(job.call.x, job.call.x_stride * sizeof(T), first.columns * sizeof(T)) == 16,
        .first = factors,
        .second = factors + second.base,
        .k = first.columns,
        .padded_k = first.padded_columns,
        .terms = static_cast<int>(job.plan.factors.terms),
        .padded_terms = second.padded_terms,
        .patch_n = tiling.n,
        .patches = ceil_div(second.rows, tiling.n),
        .smem = LowrankSmem(job.plan.factors.terms, sizeof(T), tiling),
        .output = Output<T>(job, job.out_features())};
    const Grid grid{int64_t{params.patches} * tiling.lanes, kPanelWarps * 32, params.smem.total};
    if (tiling.tokens == 16) {
      launch<lowrank_kernel<T, 1>>(grid, job.call.stream, params);
    } else {
      launch<lowrank_kernel<T, 2>>(grid, job.call.stream, params);
    }
  });
}

}  // namespace ttfuse::cuda
