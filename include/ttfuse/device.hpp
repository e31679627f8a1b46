#pragma once

#include <functional>
#include <memory>
#include <string>

#include "ttfuse/types.hpp"

namespace ttfuse {

/// GPUs that this build can use: 0 with no driver, no card or no CUDA support.
int cuda_device_count();

/// The first GPU if there is one, else the CPU.
Device best_device();

/// The chip's name. Throws, with the cause, if the device cannot be used.
std::string device_name(Device device);

/// Memory on a device, aligned for any kernel.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, size_t bytes);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] size_t size() const { return bytes_; }
  /// These copy size() bytes, after the work queued on the default stream, and wait for the copy.
  void upload(const void* host);
  void download(void* host) const;

 private:
  Device device_;
  size_t bytes_ = 0;
  std::unique_ptr<std::byte, std::function<void(std::byte*)>> memory_;
};

/// Median microseconds for one `call(stream)`, repeated over the same buffers. On a GPU the calls replay in a graph.
double time_us(Device device, const std::function<void(Stream)>& call);

}  // namespace ttfuse
