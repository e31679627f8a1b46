#include "ops/cuda/device.hpp"

#include "cuda/status.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::ops {

Device current_gpu() {
  int index = 0;
  cuda::check(cudaGetDevice(&index), "name the current device");
  return Device::cuda(index);
}

void on_gpu::with_current(int index, const std::function<void()>& work) {
  const cuda::DeviceScope scope(index);
  work();
}

void on_gpu::copy(const Task& task, const void* from, void* to, size_t bytes) {
  const cuda::DeviceScope scope(task.device.index);
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, static_cast<cudaStream_t>(task.stream)),
              "copy an aliased input");
}

}  // namespace ttfuse::ops
