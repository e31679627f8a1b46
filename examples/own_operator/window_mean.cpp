// acme::window_mean: the mean of each `window` values along the last dimension. The last window may be short.
#include <algorithm>
#include <stdexcept>
#include <ttfuse/ops/registry.hpp>

using namespace ttfuse::ops;

struct Means {
  const float* x;
  float* y;
  int64_t columns, windows, window, count;

  constexpr void write(int64_t i) const {
    const int64_t begin = i % windows * window;
    const int64_t size = std::min(window, columns - begin);
    float sum = 0;
    for (int64_t k = 0; k < size; ++k) sum += x[i / windows * columns + begin + k];
    y[i] = sum / static_cast<float>(size);
  }
};

#ifdef __CUDACC__
__global__ void means_kernel(Means means) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < means.count) means.write(i);
}

void run_on_gpu(const Means& means, ttfuse::Stream stream) {
  means_kernel<<<means.count / 256 + 1, 256, 0, static_cast<cudaStream_t>(stream)>>>(means);
  if (const cudaError_t status = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(status));
}
#else
void run_on_gpu(const Means&, ttfuse::Stream) { throw std::runtime_error("acme was built without ACME_CUDA"); }
#endif

struct WindowMean final : Operator {
  int64_t window;

  explicit WindowMean(const Attributes& attributes) : window(attributes.get<int64_t>("window")) {
    if (window < 1) throw std::invalid_argument("window is " + std::to_string(window) + ", expected at least 1");
  }

  Descriptions outputs(const Descriptions& inputs) const override {
    Dims dims = inputs[0].dims;
    if (dims.empty()) throw std::invalid_argument("x has no dimensions, expected at least 1");
    dims.back() = ceil_div(dims.back(), window);
    return {{Type::f32, dims}};
  }

  void run(const Task& task) const override {
    const View &x = task.inputs[0], &y = task.outputs[0];
    const Means means{x.as<float>(), y.as<float>(), x.shape.back(), y.shape.back(), window, y.elements()};
    if (task.device.is_cuda()) return run_on_gpu(means, task.stream);
    for (int64_t i = 0; i < means.count; ++i) means.write(i);
  }
};

TTFUSE_OPERATORS({.space = "acme",
                  .name = "window_mean",
                  .version = "1",
                  .inputs = {{"x"}},
                  .outputs = {{"y"}},
                  .attributes = {required<int64_t>("window")},
                  .combinations = all_alike(2, {Type::f32}),
                  .create = create<WindowMean>})
