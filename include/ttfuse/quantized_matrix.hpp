// Dense matrices in 8 or 4 bits, laid out as cuBLASLt reads them: value = code x block scale x the matrix's scale.
#pragma once

#include "ttfuse/format.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

inline constexpr size_t kGpuMatrixAlignment = 16;

/// Borrowed. On a GPU, both pointers are aligned to kGpuMatrixAlignment.
struct QuantizedMatrix {
  Format format = Format::fp8_e4m3;
  int64_t rows = 0;
  int64_t columns = 0;          ///< Values, not bytes. A multiple of 16.
  const void* codes = nullptr;  ///< Packed rows. Of two NVFP4 codes in a byte, the first is the low nibble.
  /// NVFP4 alone has these: an E4M3 scale for every 16 values of a row, swizzled.
  const void* block_scales = nullptr;
  size_t block_scale_bytes = 0;
};

/// Where the buffers of a call are, and what runs it.
struct Site {
  Device device = Device::cpu();
  Stream stream = nullptr;
  int threads = 0;  ///< CPU threads. 0 takes OpenMP's setting.
};

/// Padding included. 0 for a format without block scales.
size_t block_scale_bytes(Format format, int64_t rows, int64_t columns);

/// Turns row-major scales, `rows` x `columns / 16`, into block_scale_bytes swizzled ones, in host memory.
void swizzle_block_scales(const void* plain, int64_t rows, int64_t columns, void* swizzled);

/// Where the scale of a matrix comes from.
enum class Scaling {
  checked,    ///< From its largest magnitude. Throws if a value is NaN or infinite, and so waits for a GPU.
  unchecked,  ///< The same, but such a value makes the scale NaN. It can be captured in a CUDA graph.
  given,      ///< The caller has set it. Values that do not fit saturate.
};

struct QuantizeCall {
  Format format = Format::fp8_e4m3;
  int64_t rows = 0, columns = 0;
  const void* values = nullptr;  ///< Packed rows of f32, f16 or bf16.
  DType dtype = DType::f32;
  void* codes = nullptr;
  void* block_scales = nullptr;
  size_t block_scale_bytes = 0;
  float* scale = nullptr;
  Scaling scaling = Scaling::checked;

  [[nodiscard]] QuantizedMatrix result() const {
    return {format, rows, columns, codes, block_scales, block_scale_bytes};
  }
};

/// Rounds to nearest even, and gives the same bits on every device.
void quantize_matrix(const QuantizeCall& call, const Site& site = {});

/// Writes packed rows of f32, f16 or bf16. A null `scale` means 1.
void dequantize_matrix(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype,
                       const Site& site = {});

}  // namespace ttfuse
