// What a library GEMM leaves undone. It has no exact GELU and no SiLU, and the scaled GEMM adds nothing.
#include "cuda/epilogue.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kValuesPerThread = 8;

template <class T>
struct EpilogueParams {
  T* y;
  const T* bias;
  const T* residual;
  int64_t count;
  uint32_t features;
  Activation activation;
};

template <class T>
__global__ __launch_bounds__(kThreads) void epilogue_kernel(const EpilogueParams<T> p) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kValuesPerThread + threadIdx.x;
  float values[kValuesPerThread] = {};
  const auto add = [&](auto value_at) {
#pragma unroll
    for (int i = 0; i < kValuesPerThread; ++i)
      values[i] += first + i * kThreads < p.count ? float(value_at(i * kThreads)) : 0;
  };
  add([&](int ahead) { return p.y[first + ahead]; });
  if (p.residual != nullptr) add([&](int ahead) { return p.residual[first + ahead]; });
  if (p.bias != nullptr) {
    const uint32_t feature = first % p.features;
    add([&](int ahead) { return p.bias[(feature + ahead) % p.features]; });
  }
  activate(p.activation, values);
#pragma unroll
  for (int i = 0; i < kValuesPerThread; ++i) {
    if (first + i * kThreads < p.count) p.y[first + i * kThreads] = T(values[i]);
  }
}

}  // namespace

void launch_epilogue(const Job& job, const void* bias, const void* residual) {
  const Call& call = job.call;
  if (bias == nullptr && residual == nullptr && call.activation == Activation::none) return;
  with_element(job.operands.dtype, [&]<class T>(T) {
    const EpilogueParams<T> params{static_cast<T*>(call.y),
                                   static_cast<const T*>(bias),
                                   static_cast<const T*>(residual),
                                   call.tokens * job.out_features(),
                                   static_cast<uint32_t>(job.out_features()),
                                   call.activation};
    launch<epilogue_kernel<T>>({dim3(ceil_div(params.count, kThreads * kValuesPerThread)), kThreads}, call.stream,
                               params);
  });
}

}  // namespace ttfuse::cuda
