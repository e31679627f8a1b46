#include "ttfuse/device.hpp"

#include "runtime/backends.hpp"

namespace ttfuse {

int cuda_device_count() { return cuda::device_count(); }

Device best_device() { return cuda_device_count() > 0 ? Device::cuda() : Device::cpu(); }

std::string device_name(Device device) { return backend_of(device).name(); }

Buffer::Buffer(Device device, size_t bytes) : device_(device), bytes_(bytes) {
  const Backend& backend = backend_of(device);
  if (bytes == 0) return;
  memory_ = {static_cast<std::byte*>(backend.allocate(bytes)), [&backend](std::byte* memory) { backend.free(memory); }};
}

void Buffer::upload(const void* host) {
  if (bytes_ > 0) backend_of(device_).copy(data(), host, bytes_);
}

void Buffer::download(void* host) const {
  if (bytes_ > 0) backend_of(device_).copy(host, data(), bytes_);
}

double time_us(Device device, const std::function<void(Stream)>& call) { return backend_of(device).time_us(call); }

}  // namespace ttfuse
