// The example operators' kernels. Their tasks have been checked, and are float32 or float16.
#pragma once

#include "ops/operators/padding.hpp"
#include "tt/integer.hpp"

namespace ttfuse::ops {

/// nonzero reads x once, into a bit for each element, and counts the bits of each chunk of tiles. A chunk's first row
/// is then the sum of the counts before it.
struct Marks {
  static constexpr int kTile = 8192;
  static constexpr int kMaxChunks = 2048;

  int32_t* counts;
  uint8_t* bits;  ///< Least significant first, with zeros to the end of the last tile.

  explicit Marks(void* workspace)
      : counts(static_cast<int32_t*>(workspace)), bits(reinterpret_cast<uint8_t*>(counts + kMaxChunks)) {}
  static size_t bytes(int64_t elements) { return kMaxChunks * sizeof(int32_t) + round_up(elements, kTile) / 8; }
};

namespace on_cpu {
/// Roughly what one thread takes to pass over a tensor.
inline double streaming_us(const View& tensor) {
  constexpr double kBytesPerUs = 20e3;
  return static_cast<double>(tensor.elements() * size_of(tensor.type)) / kBytesPerUs;
}

void add_scalar(const Task& task, float value);
void nonzero(const Task& task);
void circular_pad(const Task& task, const Padding& padding);
}  // namespace on_cpu

namespace on_gpu {
void add_scalar(const Task& task, float value, int block_size);
void nonzero(const Task& task);
void circular_pad(const Task& task, const Padding& padding, int block_size);
}  // namespace on_gpu

}  // namespace ttfuse::ops
