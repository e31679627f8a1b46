#include "ttfuse/quantized_matrix.hpp"

#include <cmath>

#include "formats/block.hpp"
#include "gemm/backend.hpp"
#include "runtime/buffer_checks.hpp"
#include "runtime/matrix_checks.hpp"
#include "tt/check.hpp"

namespace ttfuse {
namespace {

void check_values(const QuantizedMatrix& matrix, const void* values, DType dtype, Device device) {
  check_value_dtype("the matrix", dtype);
  check_matrix("the matrix", matrix, device);
  if (matrix.rows > 0) check_buffer("values", values, size_of(dtype));
}

}  // namespace

size_t block_scale_bytes(Format format, int64_t rows, int64_t columns) {
  check_matrix_size("the matrix", rows, columns);
  return format == Format::nvfp4 ? formats::ScaleLayout(rows, columns / formats::kBlock).bytes() : 0;
}

void swizzle_block_scales(const void* plain, int64_t rows, int64_t columns, void* swizzled) {
  const size_t bytes = block_scale_bytes(Format::nvfp4, rows, columns);
  if (bytes == 0) return;
  check_buffer("plain", plain, 1);
  check_buffer("swizzled", swizzled, 1);
  const int64_t blocks = columns / formats::kBlock;
  require(!overlap(plain, rows * blocks, swizzled, bytes), "swizzled overlaps plain, expected separate buffers");
  const formats::ScaleLayout layout(rows, blocks);
  const auto* from = static_cast<const std::byte*>(plain);
  auto* to = static_cast<std::byte*>(swizzled);
  std::fill_n(to, bytes, std::byte{});
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t block = 0; block < blocks; ++block) to[layout.offset(row, block)] = *from++;
  }
}

void quantize_matrix(const QuantizeCall& call, const Site& site) {
  check_values(call.result(), call.values, call.dtype, site.device);
  check_buffer("scale", call.scale, sizeof(float));
  const GemmBackend& backend = gemm_backend_of(site.device);
  if (call.scaling != Scaling::given) backend.find_scale(call, site);
  require(call.scaling != Scaling::checked || !std::isnan(backend.read_scale(call.scale, site.stream)),
          "the matrix holds NaN or an infinite value, expected finite values");
  if (call.rows > 0) backend.encode(call, site);
}

void dequantize_matrix(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype, const Site& site) {
  check_values(matrix, values, dtype, site.device);
  if (scale != nullptr) check_buffer("scale", scale, sizeof(float));
  if (matrix.rows > 0) gemm_backend_of(site.device).decode(matrix, scale, values, dtype, site);
}

}  // namespace ttfuse
