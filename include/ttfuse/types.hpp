#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace ttfuse {

/// Layers run in the first three. Cores may also be given as f64.
enum class DType { f32, f16, bf16, f64 };

constexpr size_t size_of(DType dtype) { return dtype == DType::f64 ? 8 : dtype == DType::f32 ? 4 : 2; }

/// "float32", "float16", "bfloat16" or "float64".
std::string_view to_string(DType dtype);

/// Converts `count` values in host memory, rounding to nearest even. Neither side needs to be aligned.
void convert(const void* from, DType from_dtype, void* to, DType to_dtype, int64_t count);

struct Device {
  enum class Kind { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  [[nodiscard]] constexpr bool is_cuda() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda:N".
std::string to_string(Device device);

/// Where a call's rank comes from: its arguments, one INT32 on the device, or one there for each token.
enum class RankSource { host, device, per_token };

/// A cudaStream_t. Null is the default stream; the CPU ignores it.
using Stream = void*;

}  // namespace ttfuse
