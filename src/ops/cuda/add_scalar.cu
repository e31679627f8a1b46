#include "cuda/launch.cuh"
#include "cuda/vector.cuh"
#include "ops/kernels.hpp"

namespace ttfuse::ops::on_gpu {
namespace {

using cuda::Vector;

/// Two loads in flight for each thread cover the memory's latency even with small blocks.
constexpr int kVectorsPerThread = 2;

template <class T>
struct AddParams {
  const T* x;
  T* y;  // May be x.
  int64_t count;
  float value;
};

template <class T, int kWidth>
__global__ __launch_bounds__(1024) void add_scalar_kernel(const AddParams<T> p) {
  const int64_t vectors = p.count / kWidth;
  const int64_t first = int64_t{blockIdx.x} * blockDim.x * kVectorsPerThread + threadIdx.x;
  Vector<T, kWidth> loaded[kVectorsPerThread];
#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    const int64_t at = first + v * blockDim.x;
    if (at < vectors) loaded[v] = reinterpret_cast<const Vector<T, kWidth>*>(p.x)[at];
  }
#pragma unroll
  for (int v = 0; v < kVectorsPerThread; ++v) {
    const int64_t at = first + v * blockDim.x;
    if (at >= vectors) break;
    float sums[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] = float(loaded[v].values[i]) + p.value;
    cuda::store_rounded(p.y + at * kWidth, sums);
  }
  if (first == 0) {
    for (int64_t i = vectors * kWidth; i < p.count; ++i) p.y[i] = T(float(p.x[i]) + p.value);
  }
}

template <class T, int kWidth>
void launch_add(const AddParams<T>& params, int block_size, Stream stream) {
  const int64_t blocks = ttfuse::ceil_div(params.count, int64_t{block_size} * kVectorsPerThread * kWidth);
  if (blocks > std::numeric_limits<int32_t>::max())
    cuda::check(cudaErrorInvalidConfiguration, "cover x with blocks of this block_size");
  cuda::launch<add_scalar_kernel<T, kWidth>>({dim3(blocks), dim3(block_size)}, stream, params);
}

template <class T>
void add(const Task& task, float value, int block_size) {
  const AddParams<T> params{task.inputs[0].as<T>(), task.outputs[0].as<T>(), task.inputs[0].elements(), value};
  if (params.count == 0) return;
  if (cuda::common_alignment(params.x, params.y) < 16) return launch_add<T, 1>(params, block_size, task.stream);
  launch_add<T, 16 / sizeof(T)>(params, block_size, task.stream);
}

}  // namespace

void add_scalar(const Task& task, float value, int block_size) {
  task.inputs[0].type == Type::f32 ? add<float>(task, value, block_size) : add<__half>(task, value, block_size);
}

}  // namespace ttfuse::ops::on_gpu
