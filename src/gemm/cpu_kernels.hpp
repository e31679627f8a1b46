// The vector loops over quantised matrices, compiled once for each instruction set.
#pragma once

#include "cpu/kernels.hpp"
#include "cpu/range.hpp"
#include "ttfuse/quantized_matrix.hpp"

namespace ttfuse::cpu {

inline constexpr int64_t kMaxDotRows = 4;
inline constexpr int64_t kMaxStripCells = 512;

/// Some rows of a matrix, over a part of k that starts at a multiple of 2 kMaxLanes: codes are decoded two
/// vectors at a time.
struct Patch {
  const QuantizedMatrix& matrix;
  Range rows, depth;
};

/// The values that the kernels decode are the true ones over this. Both operands come in the same order along k.
constexpr float decoded_unit(Format format) { return format == Format::fp8_e4m3 ? 256 : 1; }

struct CodeKernels {
  std::string_view target;
  /// The magnitude_bits of the largest of some rows' values.
  int32_t (*largest)(const QuantizeCall& call, Range rows);
  void (*encode)(const QuantizeCall& call, Range rows);
  void (*decode)(const QuantizedMatrix& matrix, float scale, void* values, DType dtype, Range rows);

  /// Writes packed rows of cells, which are floats or pairs of BF16. Returns the cells of a row.
  int64_t (*to_rows)(const Patch& patch, bool pairs, float* cells);
  /// The same, transposed into strips one vector wide, of at most kMaxStripCells each.
  void (*to_strips)(const Patch& patch, bool pairs, float* strips);
  /// Adds a b^T to `sums`, for up to kMaxDotRows rows of floats. b goes straight from its codes into registers.
  void (*add_dots)(const Matrix& a, const Patch& b, float* sums, int64_t sum_stride);
  /// c = alpha unit sums, for floats `sums`.
  void (*store_scaled)(const Matrix& sums, float unit, float alpha, void* c, DType dtype, int64_t c_stride);
};

/// For one of supported_kernels().
CodeKernels code_kernels(std::string_view target);

}  // namespace ttfuse::cpu
