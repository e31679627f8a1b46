// What the tuner's benches share.
#pragma once

#include <span>

#include "cuda/backend.hpp"
#include "ttfuse/device.hpp"

namespace ttfuse {

/// A limit on the copies of the weights, and another on those of x and y.
inline constexpr size_t kCopyBytes = size_t{256} << 20;

/// The calls of one measurement. On a GPU, each has weights of its own.
int measured_calls(Device device, double predicted_us, size_t weight_bytes);

/// Fills device memory with copies of `period`, which is on the host.
void fill_repeating(Device device, std::byte* to, size_t bytes, std::span<const std::byte> period);

/// `first` and `count - 1` copies of it.
std::vector<Buffer> with_copies(Device device, Buffer first, size_t count);

/// A cold_timer on a GPU, and wall time on the CPU.
cuda::CallTimer call_timer(Device device, void* input);

}  // namespace ttfuse
