#include "runtime/bench_memory.hpp"

#include <chrono>

#include "runtime/backends.hpp"

namespace ttfuse {
namespace {

/// A measurement repeats a call until it takes about this long, so that the clock and the launch do not count.
constexpr double kMeasurementUs = 400;

double wall_us(int calls, const std::function<void(int, Stream)>& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call(i, nullptr);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

int measured_calls(Device device, double predicted_us, size_t weight_bytes) {
  const double wanted = kMeasurementUs / predicted_us;
  if (!device.is_cuda()) return static_cast<int>(std::clamp(wanted, 1.0, 256.0));
  const double affordable = static_cast<double>(kCopyBytes) / static_cast<double>(weight_bytes);
  return static_cast<int>(std::clamp(std::min(wanted, affordable), 2.0, 16.0));
}

void fill_repeating(Device device, std::byte* to, size_t bytes, std::span<const std::byte> period) {
  if (bytes == 0) return;
  const Backend& backend = backend_of(device);
  backend.copy(to, period.data(), std::min(period.size(), bytes));
  for (size_t done = period.size(); done < bytes; done *= 2) backend.copy(to + done, to, std::min(done, bytes - done));
}

std::vector<Buffer> with_copies(Device device, Buffer first, size_t count) {
  std::vector<Buffer> buffers;
  buffers.push_back(std::move(first));
  while (buffers.size() < count) {
    Buffer copy(device, buffers.front().size());
    backend_of(device).copy(copy.data(), buffers.front().data(), copy.size());
    buffers.push_back(std::move(copy));
  }
  return buffers;
}

cuda::CallTimer call_timer(Device device, void* input) {
  return device.is_cuda() ? cuda::cold_timer(device.index, input) : wall_us;
}

}  // namespace ttfuse
