#pragma once

#include <span>

#include "plan/gpu_pack.hpp"

namespace ttfuse::cuda {

/// c = scale a b^T + bias + addend, for row-major a (rows x depth) and b (columns x depth). Pitches count elements.
struct Gemm {
  DType dtype;
  int64_t rows, columns, depth;
  const void* a;
  int64_t a_pitch;
  const void* b;
  int64_t b_pitch;
  void* c;
  int64_t c_pitch;
  const PackScales* scales = nullptr;  ///< On the device. Null means a scale of 1.
  const void* bias = nullptr;
  const void* addend = nullptr;  ///< Laid out like c.
  /// These are stored with the depth as their rows.
  bool is_a_transposed = false, is_b_transposed = false;
  bool is_c_float = false;  ///< FP32, whatever `dtype` is.
};

/// cuBLASLt for one device. It is loaded at run time, so that ttfuse works without it.
class LibraryGemm {
 public:
  /// The device is current.
  LibraryGemm();

  [[nodiscard]] bool is_available() const { return handle_ != nullptr; }
  void run(const Gemm& gemm, std::span<std::byte> workspace, Stream stream) const;

 private:
  /// Never destroyed: it lives as long as the process, and CUDA may shut down first.
  void* handle_ = nullptr;
};

}  // namespace ttfuse::cuda
