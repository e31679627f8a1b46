// The activation after a library GEMM, which has no exact GELU and no SiLU.
#include "cuda/epilogue.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kValuesPerThread = 8;

template <class T>
struct ActivationParams {
  T* y;
  int64_t count;
  Activation activation;
};

template <class T>
__global__ __launch_bounds__(kThreads) void activation_kernel(const ActivationParams<T> p) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kValuesPerThread + threadIdx.x;
  T values[kValuesPerThread];
#pragma unroll
  for (int i = 0; i < kValuesPerThread; ++i)
    values[i] = first + i * kThreads < p.count ? p.y[first + i * kThreads] : T{};
#pragma unroll
  for (int i = 0; i < kValuesPerThread; ++i) {
    if (first + i * kThreads < p.count) p.y[first + i * kThreads] = T(activate(p.activation, float(values[i])));
  }
}

}  // namespace

void launch_activation(const Job& job) {
  with_element(job.operands.dtype, [&]<class T>(T) {
    const ActivationParams<T> params{static_cast<T*>(job.call.y), job.call.tokens * job.out_features(),
                                     job.call.activation};
    launch<activation_kernel<T>>({dim3(ceil_div(params.count, kThreads * kValuesPerThread)), kThreads}, job.call.stream,
                                 params);
  });
}

}  // namespace ttfuse::cuda
