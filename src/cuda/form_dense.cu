// Forms W from a plain pack. Each entry is a dot product over the terms, of one entry of each half.
#include <cutlass/fast_math.h>

#include "cuda/epilogue.cuh"
#include "cuda/panel.cuh"
#include "cuda/ranks.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kWarps = 8;

/// The first `count` values of 16 bytes, with zeros after them: a pack may hold more terms than the rank uses.
template <class T>
__device__ uint4 keep_first(uint4 values, int count) {
  const auto keep = [bytes = count * static_cast<int>(sizeof(T))](uint32_t word, int at) {
    return bytes >= at + 4 ? word : bytes > at ? word & 0xffff : 0;
  };
  return {keep(values.x, 0), keep(values.y, 4), keep(values.z, 8), keep(values.w, 12)};
}

/// One half as a matrix with a row for each of its entries, and a column for each term.
struct Entries {
  int count;
  cutlass::FastDivmod columns;
};

template <class T, class Ranks>
struct FormParams {
  const char* factors;
  Entries left, right;
  int terms, right_rows;
  cutlass::FastDivmod right_panels;
  T* dense;
  int64_t pitch;
  PackScales* scales;
  Ranks ranks;
};

/// Stores runs of kRun values, which divides the right half's columns.
template <class T, int kRun, class Ranks>
__global__ __launch_bounds__(kWarps * 32) void form_dense_kernel(const __grid_constant__ FormParams<T, Ranks> p) {
  using Product = Panel<T, 2>;
  const ActiveRank rank = p.ranks.resolve(p.factors, p.terms, p.ranks.read(0));
  const int padded_terms = round_up(rank.packed_terms, 8);
  if (Ranks::kOnDevice && blockIdx.x == 0 && threadIdx.x == 0) *p.scales = {rank.load_scale<T>(), 0, 1};
  int left_begin, right_begin;
  p.right_panels(left_begin, right_begin, blockIdx.x * kWarps + warp_index());
  left_begin *= kPanel;
  right_begin *= kPanel;
  Product product;
#pragma unroll 2
  for (int term = 0; term < rank.terms; term += Product::kDepth) {
    const int depth = term + Product::lane_depth();
    const auto load = [&](int64_t first_entry, int entry, int count) {
      return load_or_zero(reinterpret_cast<const T*>(rank.factors) + (first_entry + entry) * padded_terms + depth,
                          entry < count && depth < rank.terms);
    };
    typename Product::Step step;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      step.a[i] = load(0, left_begin + Product::a_row(i), p.left.count);
      step.b[i] = load(p.left.count, right_begin + Product::b_row(i), p.right.count);
    }
    if (rank.terms % Product::kLaneValues != 0) {
#pragma unroll
      for (uint4& values : step.a) values = keep_first<T>(values, rank.terms - depth);
    }
    product.add(step);
  }
  product.for_each_run([&](int left, int right, const float (&sums)[8]) {
    if (left_begin + left >= p.left.count) return;
    int left_row, left_column, right_row, right_column;
    p.left.columns(left_row, left_column, left_begin + left);
#pragma unroll
    for (int at = 0; at < 8 && right_begin + right + at < p.right.count; at += kRun) {
      p.right.columns(right_row, right_column, right_begin + right + at);
      float run[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = sums[at + i];
      store_rounded(p.dense + (left_row * p.right_rows + right_row) * p.pitch + left_column * p.right.columns.divisor +
                        right_column,
                    run);
    }
  });
}

template <class T, class Ranks>
void launch_with(const Job& job, T* dense, int64_t pitch, PackScales* scales, const Ranks& ranks) {
  // Plain packs have the left half first.
  const auto [cut, first, terms, m, k, j, n] = job.plan.factors;
  const auto entries = [](int rows, int columns) { return Entries{rows * columns, cutlass::FastDivmod(columns)}; };
  const int right_panels = ceil_div(n * j, kPanel);
  const FormParams<T, Ranks> params{.factors = reinterpret_cast<const char*>(job.factors()),
                                    .left = entries(m, k),
                                    .right = entries(n, j),
                                    .terms = static_cast<int>(terms),
                                    .right_rows = static_cast<int>(n),
                                    .right_panels = cutlass::FastDivmod(right_panels),
                                    .dense = dense,
                                    .pitch = pitch,
                                    .scales = scales,
                                    .ranks = ranks};
  const Grid grid{dim3(ceil_div(right_panels * ceil_div(m * k, kPanel), kWarps)), kWarps * 32};
  if (j % 8 == 0) return launch<form_dense_kernel<T, 8, Ranks>>(grid, job.call.stream, params);
  if (j % 4 == 0) return launch<form_dense_kernel<T, 4, Ranks>>(grid, job.call.stream, params);
  launch<form_dense_kernel<T, 1, Ranks>>(grid, job.call.stream, params);
}

}  // namespace

const PackScales* launch_form_dense(const Job& job, void* dense, int64_t pitch, PackScales* room) {
  const bool is_host = job.plan.rank_source == RankSource::host;
  with_element(job.operands.dtype, [&]<class T>(T) {
    if (is_host) return launch_with(job, static_cast<T*>(dense), pitch, room, HostRank(job));
    launch_with(job, static_cast<T*>(dense), pitch, room, DeviceRanks(job));
  });
  return is_host ? job.scales() : room;
}

}  // namespace ttfuse::cuda
