#include <algorithm>
#include <memory>

#include "cuda/launch.cuh"
#include "cuda/timer.hpp"

namespace ttfuse::cuda {
namespace {

template <class Handle, cudaError_t (*kDestroy)(Handle)>
struct Owned {
  Handle handle = nullptr;
  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() {
    if (handle != nullptr) kDestroy(handle);
  }
};

__global__ void rewrite_kernel(volatile char* input) { *input = *input; }

struct Filler {
  const uint4* data;
  size_t count;
};

/// Reads rather than writes, so that L2 is left with nothing to write back.
__global__ void evict_kernel(Filler filler) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < filler.count; i += gridDim.x * blockDim.x) {
    asm volatile("{.reg .b32 a, b, c, d; ld.volatile.global.v4.b32 {a, b, c, d}, [%0];}" ::"l"(filler.data + i));
  }
}

/// The median time of the graph that `enqueue` makes. `before` runs ahead of each replay, untimed.
double replay_us(int replays, const std::function<void(Stream)>& enqueue, const std::function<void(Stream)>& before) {
  Owned<cudaStream_t, cudaStreamDestroy> stream;
  Owned<cudaGraph_t, cudaGraphDestroy> graph;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
  Owned<cudaEvent_t, cudaEventDestroy> start, stop;
  check(cudaStreamCreate(&stream.handle), "create a stream");
  check(cudaEventCreate(&start.handle), "create an event");
  check(cudaEventCreate(&stop.handle), "create an event");
  check(cudaStreamBeginCapture(stream.handle, cudaStreamCaptureModeThreadLocal), "begin a capture");
  try {
    enqueue(stream.handle);
  } catch (...) {
    cudaStreamEndCapture(stream.handle, &graph.handle);
    throw;
  }
  check(cudaStreamEndCapture(stream.handle, &graph.handle), "end a capture");
  check(cudaGraphInstantiate(&executable.handle, graph.handle), "instantiate a graph");
  check(cudaGraphLaunch(executable.handle, stream.handle), "replay a graph");

  std::vector<float> times(replays);
  for (float& milliseconds : times) {
    before(stream.handle);
    check(cudaEventRecord(start.handle, stream.handle), "record an event");
    check(cudaGraphLaunch(executable.handle, stream.handle), "replay a graph");
    check(cudaEventRecord(stop.handle, stream.handle), "record an event");
    check(cudaEventSynchronize(stop.handle), "run a graph");
    check(cudaEventElapsedTime(&milliseconds, start.handle, stop.handle), "read a time");
  }
  std::ranges::sort(times);
  return 1e3 * times[replays / 2];
}

}  // namespace

double time_warm_us(const std::function<void(Stream)>& call) {
  const auto repeated_us = [&](int calls, int replays) {
    const auto enqueue = [&](Stream stream) {
      for (int i = 0; i < calls; ++i) call(stream);
    };
    return replay_us(replays, enqueue, [](Stream) {}) / calls;
  };
  // Enough calls that the graph's own launch does not count, but a slow one is not repeated for long.
  return repeated_us(std::clamp(static_cast<int>(4000 / repeated_us(1, 1)), 1, 200), 7);
}

ColdTimer::ColdTimer(void* input) : input_(input) {
  int device = 0, l2_bytes = 0;
  check(cudaGetDevice(&device), "name the current device");
  check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, device), "read the L2 size");
  filler_bytes_ = size_t{5} * l2_bytes / 2;
  check(cudaMalloc(&filler_, filler_bytes_), "allocate memory to empty L2 with");
}

ColdTimer::~ColdTimer() { cudaFree(filler_); }

double ColdTimer::with_input_writes(int calls, const std::function<void(int, Stream)>& call) const {
  const auto enqueue = [&](Stream stream) {
    for (int i = 0; i < calls; ++i) {
      launch<rewrite_kernel>({1, 1}, stream, static_cast<volatile char*>(input_));
      call(i, stream);
    }
  };
  const auto evict = [&](Stream stream) {
    launch<evict_kernel>({2048, 256}, stream,
                         Filler{static_cast<const uint4*>(filler_), filler_bytes_ / sizeof(uint4)});
  };
  return replay_us(3, enqueue, evict) / calls;
}

double ColdTimer::us(int calls, const std::function<void(int, Stream)>& call) {
  if (std::exchange(baseline_calls_, calls) != calls) baseline_us_ = with_input_writes(calls, [](int, Stream) {});
  return with_input_writes(calls, call) - baseline_us_;
}

}  // namespace ttfuse::cuda
