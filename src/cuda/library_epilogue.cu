// What a library GEMM leaves undone. It has no exact GELU and no SiLU, the scaled GEMM adds nothing, and the fast
// kernels write only aligned rows.
#include <cutlass/fast_math.h>

#include "cuda/epilogue.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kValuesPerThread = 8;

template <class T>
struct EpilogueParams {
  const T* product;
  T* y;
  const T* bias;
  const T* residual;
  int64_t count;
  cutlass::FastDivmodU64 all_features;  ///< The same divisor, for an index into all of y.
  cutlass::FastDivmod features;
  int padding;  ///< Of each row of the product.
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
  const int64_t token = p.all_features.divide(first);
  const int feature = first - token * p.features.divisor;
  const T* const product = p.product + first + token * p.padding;
  add([&](int ahead) { return product[ahead + p.features.div(feature + ahead) * p.padding]; });
  if (p.residual != nullptr) add([&](int ahead) { return p.residual[first + ahead]; });
  if (p.bias != nullptr) add([&](int ahead) { return p.bias[p.features.rem(feature + ahead)]; });
  activate(p.activation, values);
#pragma unroll
  for (int i = 0; i < kValuesPerThread; ++i) {
    if (first + i * kThreads < p.count) p.y[first + i * kThreads] = T(values[i]);
  }
}

}  // namespace

void launch_epilogue(const Job& job, const void* product, int64_t pitch, const void* bias, const void* residual) {
  const Call& call = job.call;
  if (product == call.y && bias == nullptr && residual == nullptr && call.activation == Activation::none) return;
  with_element(job.operands.dtype, [&]<class T>(T) {
    const EpilogueParams<T> params{static_cast<const T*>(product),
                                   static_cast<T*>(call.y),
                                   static_cast<const T*>(bias),
                                   static_cast<const T*>(residual),
                                   call.tokens * job.out_features(),
                                   cutlass::FastDivmodU64(job.out_features()),
                                   cutlass::FastDivmod(job.out_features()),
                                   static_cast<int>(pitch - job.out_features()),
                                   call.activation};
    launch<epilogue_kernel<T>>({dim3(ceil_div(params.count, kThreads * kValuesPerThread)), kThreads}, call.stream,
                               params);
  });
}

}  // namespace ttfuse::cuda
