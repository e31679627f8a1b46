// The product of two strided matrices of any types, in FP32 on the CUDA cores.
#include "cuda/launch.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kSide = 16;

__device__ float read(const MatrixView& matrix, int64_t offset) {
  if (matrix.data == nullptr) return 1;
  if (matrix.dtype == DType::f32) return static_cast<const float*>(matrix.data)[offset];
  if (matrix.dtype == DType::f16) return float(static_cast<const __half*>(matrix.data)[offset]);
  return float(static_cast<const __nv_bfloat16*>(matrix.data)[offset]);
}

__device__ float entry_or_zero(const MatrixView& matrix, int64_t row, int64_t column) {
  if (row >= matrix.rows.count() || column >= matrix.columns.count()) return 0;
  return read(matrix, matrix.rows.offset(row) + matrix.columns.offset(column));
}

/// A thread for each value of c, whose type is T.
template <class T>
__global__ __launch_bounds__(kSide* kSide) void multiply_kernel(const __grid_constant__ Product p) {
  __shared__ float a[kSide][kSide];
  __shared__ float b[kSide][kSide];
  const int64_t column_tiles = ceil_div(p.c.columns.count(), kSide);
  const int64_t row = blockIdx.x / column_tiles * kSide + threadIdx.y;
  const int64_t column = blockIdx.x % column_tiles * kSide + threadIdx.x;
  float sum = p.is_copy ? entry_or_zero(p.b, row, column) : 0;
  for (int64_t step = 0; step < p.depth(); step += kSide) {
    a[threadIdx.y][threadIdx.x] = entry_or_zero(p.a, row, step + threadIdx.x);
    b[threadIdx.y][threadIdx.x] = entry_or_zero(p.b, step + threadIdx.y, column);
    __syncthreads();
    float part = 0;
#pragma unroll
    for (int i = 0; i < kSide; ++i) part += a[threadIdx.y][i] * b[i][threadIdx.x];
    sum += part;
    __syncthreads();
  }
  if (row >= p.c.rows.count() || column >= p.c.columns.count()) return;
  T& value = static_cast<T*>(const_cast<void*>(p.c.data))[p.c.rows.offset(row) + p.c.columns.offset(column)];
  value = T(p.accumulate ? float(value) + sum : sum);
}

}  // namespace

void launch_multiply(const Product& product, Stream stream) {
  const int64_t tiles = ceil_div(product.c.rows.count(), kSide) * ceil_div(product.c.columns.count(), kSide);
  with_element(product.c.dtype, [&]<class T>(T) {
    launch<multiply_kernel<T>>({dim3(tiles), dim3(kSide, kSide)}, stream, product);
  });
}

}  // namespace ttfuse::cuda
