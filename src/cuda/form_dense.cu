// Forms W from a plain pack. Each entry is a dot product over the terms, of one entry of each half.
#include <cutlass/fast_math.h>

#include "cuda/epilogue.cuh"
#include "cuda/panel.cuh"

namespace ttfuse::cuda {
namespace {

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
__global__ __launch_bounds__(kPanelWarps * 32) void form_dense_kernel(const __grid_constant__ FormParams<T> p) {
  using Product = Panel<T, 2>;
  int left_begin, right_begin;
  p.right_panels(left_begin, right_begin, blockIdx.x * kPanelWarps + warp_index());
  left_begin *= kPanel;
  right_begin *= kPanel;
  const auto reader = [&](const Entries<T>& half, int begin) {
    return [&half, begin, &p](int row, int term) {
      return begin + row < half.count ? load_vector(half.values + int64_t{begin + row} * p.padded_terms + term)
                                      : uint4{};
    };
  };
  Product product;
#pragma unroll 2
  for (int term = 0; term < p.terms; term += Product::kDepth) {
    auto step = Product::load(term, reader(p.left, left_begin), reader(p.right, right_begin));
    if (term + Product::kDepth > p.terms) Product::drop_past(step, p.terms - term);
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
    const Grid grid{ceil_div(int64_t{right_panels} * ceil_div(params.left.count, kPanel), kPanelWarps),
                    kPanelWarps * 32};
    if (right.columns % 8 == 0) return launch<form_dense_kernel<T, 8>>(grid, job.call.stream, params);
    if (right.columns % 4 == 0) return launch<form_dense_kernel<T, 4>>(grid, job.call.stream, params);
    launch<form_dense_kernel<T, 1>>(grid, job.call.stream, params);
  });
}

}  // namespace ttfuse::cuda
