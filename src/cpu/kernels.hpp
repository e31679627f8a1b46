// The vector loops, compiled once for each instruction set. Everything else in this folder is plain C++ over them.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "plan/cpu_layout.hpp"
#include "ttfuse/call.hpp"

namespace ttfuse::cpu {

inline constexpr int64_t kMaxLanes = 16;

/// An index of a GEMM, shared by two of its three operands. It counts through `inner` values, then takes an outer
/// step, so that two indices of a tensor can act as one.
struct Axis {
  struct Strides {
    int64_t first, second;  ///< In the two operands, in the order a, b, c.
  };
  int64_t count;
  int64_t inner;
  Strides inner_strides;
  Strides outer_strides = {};
};

inline Axis linear(int64_t count, Axis::Strides strides) { return {count, count, strides}; }

/// c = a b. Values of a are broadcast one by one; b and c are made of strips, each one vector wide.
struct Gemm {
  const float* a;
  const float* b;
  float* c;
  Axis rows;                ///< Of a and c.
  Axis strips;              ///< Of b and c.
  Axis depth;               ///< Of a and b. Its count is a multiple of its `inner`.
  bool pairs = false;       ///< The cells of a and b are pairs of BF16.
  bool accumulate = false;  ///< Adds the finished product to c.
  int64_t last_lanes = 0;   ///< If not 0, only this much of the last strip of c is written.
};

/// Borrowed values of any of the three types.
struct Matrix {
  const void* data;
  DType dtype;
  int64_t rows, columns, row_stride, column_stride;
};

/// Copies up to one vector of rows, for many columns and terms, into strips of a FactorLayout.
struct Placement {
  struct Column {
    int32_t from;
    int32_t to;  ///< The column's number in the strip.
  };
  const float* from;  ///< Readable for a vector past its last value.
  float* to;
  std::array<int32_t, kMaxLanes> rows;  ///< Offsets in `from`. The unused ones too must be valid.
  int64_t row_count;
  std::span<const Column> columns;
  int64_t terms, from_term_stride;
  int64_t to_term_stride;  ///< From one cell's terms to the next's.
  int64_t strip_rows;
  CellShape cell;
};

/// Applies bias, residual and activation to the same patch of some tokens, and stores it. Pointers are to the first.
struct Epilogue {
  Matrix sums;  ///< Floats.
  void* y;
  const void* bias;
  const void* residual;
  DType dtype;
  int64_t y_row_stride;
  Activation activation;
  int64_t tokens = 1, sums_token_stride = 0, y_token_stride = 0;
};

struct Kernels {
  std::string_view target;  ///< Highway's name for the instruction set.
  CpuTraits traits;
  void (*gemm)(const Gemm& gemm);
  /// Writes rows of floats, `pitch` apart.
  void (*widen_to_pitch)(const Matrix& from, float* to, int64_t pitch);
  /// Rounds `groups` packed matrices to BF16 in place, making cells of rows 0 and 1, 2 and 3, and so on.
  void (*pair_rows)(float* values, int64_t groups, int64_t rows, int64_t columns);
  /// Rounds the first `columns` of each row to BF16 in place, making cells of neighbours. Rows are whole vectors.
  void (*pair_columns)(float* values, int64_t rows, int64_t columns, int64_t row_stride);
  void (*place)(const Placement& placement);
  void (*finish)(const Epilogue& epilogue);

  /// Writes packed rows of floats.
  void widen(const Matrix& from, float* to) const { widen_to_pitch(from, to, from.columns); }
};

/// Those that this CPU can run, best first.
std::span<const Kernels> supported_kernels();

inline const void* advanced(const void* data, DType dtype, int64_t elements) {
  return data == nullptr ? nullptr : static_cast<const std::byte*>(data) + elements * size_of(dtype);
}

}  // namespace ttfuse::cpu
