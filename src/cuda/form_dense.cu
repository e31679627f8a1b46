// Forms W from a plain pack. Each entry is a dot product over the terms, of one entry of each half.
#include <cutlass/fast_math.h>

#include "cuda/epilogue.cuh"
#include "cuda/panel.cuh"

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
template <class T>
struct Entries {
  const T* values;
  int count;
  cutlass::FastDivmod columns;
};

template <class T>
struct FormParams {
  Entries<T> left, right;
  int terms, padded_terms;
  int right_rows;
  cutlass::FastDivmod right_panels;
  T* dense;
  int64_t pitch;
};

/// Stores runs of kRun values, which divides the right half's columns.
template <class T, int kRun>
__global__ __launch_bounds__(kWarps * 32) void form_dense_kernel(const __grid_constant__ FormParams<T> p) {
  using Product = Panel<T, 2>;
  int left_begin, right_begin;
  p.right_panels(left_begin, right_begin, blockIdx.x * kWarps + warp_index());
  left_begin *= kPanel;
  right_begin *= kPanel;
  Product product;
#pragma unroll 2
  for (int term = 0; term < p.terms; term += Product::kDepth) {
    const int depth = term + Product::lane_depth();
    const auto load = [&](const Entries<T>& half, int entry) {
      return load_or_zero(half.values + int64_t{entry} * p.padded_terms + depth, entry < half.count && depth < p.terms);
    };
    typename Product::Step step;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      step.a[i] = load(p.left, left_begin + Product::a_row(i));
      step.b[i] = load(p.right, right_begin + Product::b_row(i));
    }
    if (p.terms % Product::kLaneValues != 0) {
#pragma unroll
      for (uint4& values : step.a) values = keep_first<T>(values, p.terms - depth);
    }
    product.add(step);
  }
  product.for_each_run([&](int left, int right, const float(&sums)[8]) {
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

}  // namespace

void launch_form_dense(const Job& job, void* dense, int64_t pitch) {
  with_element(job.operands.dtype, [&]<class T>(T) {
    // Plain packs have the left half first.
    const auto [left, right, elements] = placement_of(job.layout());
    const auto entries = [&](const HalfPlacement& half) {
      return Entries<T>{reinterpret_cast<const T*>(job.factors()) + half.base, half.rows * half.columns,
                        cutlass::FastDivmod(half.columns)};
    };
    const int right_panels = ceil_div(right.rows * right.columns, kPanel);
    const FormParams<T> params{entries(left),          entries(right), static_cast<int>(job.plan.factors.terms),
                               left.padded_terms,      right.rows,     cutlass::FastDivmod(right_panels),
                               static_cast<T*>(dense), pitch};
    const Grid grid{dim3(ceil_div(int64_t{right_panels} * ceil_div(params.left.count, kPanel), kWarps)), kWarps * 32};
    if (right.columns % 8 == 0) return launch<form_dense_kernel<T, 8>>(grid, job.call.stream, params);
    if (right.columns % 4 == 0) return launch<form_dense_kernel<T, 4>>(grid, job.call.stream, params);
    launch<form_dense_kernel<T, 1>>(grid, job.call.stream, params);
  });
}

}  // namespace ttfuse::cuda
