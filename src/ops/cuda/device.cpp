#include "ops/cuda/device.hpp"

#include <atomic>
#include <chrono>

#include "cuda/status.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::ops {
namespace {

constexpr int64_t kBlank = -1;
/// Beyond this a wait on the stream costs little more, and it also reports a failed kernel or a graph's capture.
constexpr std::chrono::microseconds kLongestPoll{500};

int64_t* allocate_mapped_word() {
  void* word = nullptr;
  cuda::check(cudaHostAlloc(&word, sizeof(int64_t), cudaHostAllocMapped | cudaHostAllocPortable), "map host memory");
  return static_cast<int64_t*>(word);
}

}  // namespace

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

int64_t* on_gpu::blank_announcement() {
  thread_local const std::unique_ptr<int64_t, decltype(&cudaFreeHost)> word(allocate_mapped_word(), cudaFreeHost);
  std::atomic_ref(*word).store(kBlank);
  return word.get();
}

int64_t on_gpu::await_announcement(const Task& task) {
  const std::atomic_ref count(*task.announcement);
  const auto deadline = std::chrono::steady_clock::now() + kLongestPoll;
  while (count == kBlank && std::chrono::steady_clock::now() < deadline) continue;
  if (count == kBlank) cuda::check(cudaStreamSynchronize(static_cast<cudaStream_t>(task.stream)), "wait for a count");
  require(count != kBlank, "the run has ended without announcing its count");
  return count;
}

}  // namespace ttfuse::ops
