#include "runtime/matrix_checks.hpp"

#include "formats/block.hpp"
#include "runtime/buffer_checks.hpp"
#include "tt/check.hpp"

namespace ttfuse {
namespace {

/// Low enough that no count of a matrix's bytes overflows.
constexpr int64_t kMaxSide = int64_t{1} << 30;

size_t code_bytes(const QuantizedMatrix& matrix) {
  return matrix.rows * matrix.columns / codes_per_byte(matrix.format);
}

}  // namespace

void check_matrix_size(std::string_view name, int64_t rows, int64_t columns) {
  require(rows >= 0 && rows <= kMaxSide, "{} has {} rows, expected 0 to {}", name, rows, kMaxSide);
  require(columns > 0 && columns <= kMaxSide && columns % formats::kBlock == 0,
          "{} has k = {} columns, expected a multiple of {} from {} to {}", name, columns, formats::kBlock,
          formats::kBlock, kMaxSide);
}

void check_matrix(std::string_view name, const QuantizedMatrix& matrix, Device device) {
  check_matrix_size(name, matrix.rows, matrix.columns);
  const size_t scale_bytes = block_scale_bytes(matrix.format, matrix.rows, matrix.columns);
  require(matrix.block_scale_bytes == scale_bytes, "{} has {} bytes of block scales, expected {} for {} x {} in {}",
          name, matrix.block_scale_bytes, scale_bytes, matrix.rows, matrix.columns, to_string(matrix.format));
  if (matrix.rows == 0) return;
  const size_t alignment = device.is_cuda() ? kGpuMatrixAlignment : 1;
  check_buffer(name, matrix.codes, alignment);
  if (scale_bytes > 0) check_buffer("block_scales", matrix.block_scales, alignment);
}

void check_value_dtype(std::string_view name, DType dtype) {
  require(dtype != DType::f64, "{} has dtype float64, expected float32, float16 or bfloat16", name);
}

void check_gemm_shape(const GemmShape& shape) {
  const auto [a_format, b_format, m, n, k] = shape;
  require(a_format != Format::int8 && b_format != Format::int8 &&
              (a_format == Format::nvfp4) == (b_format == Format::nvfp4),
          "a is {} and b is {}, expected both to be FP8 or both nvfp4", to_string(a_format), to_string(b_format));
  // A row is a whole number of the 16 bytes that a GPU loads.
  const int64_t multiple = kGpuMatrixAlignment * codes_per_byte(a_format);
  require(k % multiple == 0, "k is {}, expected a multiple of {} for {}", k, multiple, to_string(a_format));
  check_matrix_size("a", m, k);
  check_matrix_size("b", n, k);
}

void check_gemm_call(const GemmCall& call, DType out_dtype, Device device) {
  require(call.a.columns == call.b.columns, "a has k = {} and b has k = {}, expected the same", call.a.columns,
          call.b.columns);
  check_matrix("a", call.a, device);
  check_matrix("b", call.b, device);
  check_buffer("alpha", call.alpha, device.is_cuda() ? kGpuMatrixAlignment : sizeof(float));
  const size_t c_bytes = call.a.rows * call.b.rows * size_of(out_dtype);
  if (c_bytes == 0) return;
  check_buffer("c", call.c, device.is_cuda() ? kGpuMatrixAlignment : size_of(out_dtype));
  const auto check_apart = [&](std::string_view name, const void* input, size_t bytes) {
    require(bytes == 0 || !overlap(call.c, c_bytes, input, bytes), "c overlaps {}, expected separate buffers", name);
  };
  check_apart("alpha", call.alpha, sizeof(float));
  check_apart("a", call.a.codes, code_bytes(call.a));
  check_apart("b", call.b.codes, code_bytes(call.b));
  check_apart("the scales of a", call.a.block_scales, call.a.block_scale_bytes);
  check_apart("the scales of b", call.b.block_scales, call.b.block_scale_bytes);
}

}  // namespace ttfuse
