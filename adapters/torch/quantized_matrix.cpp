#include "quantized_matrix.hpp"

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>

#include "formats/block.hpp"
#include "tt/check.hpp"
#include "tt/integer.hpp"

namespace ttfuse::pytorch {
namespace {

using formats::kBlock;
using torch::headeronly::toString;

/// In the order of Format.
constexpr std::array kCodeTypes{ScalarType::Float8_e4m3fn, ScalarType::Float8_e5m2, ScalarType::Char, ScalarType::Byte};

void check_is_matrix(std::string_view name, const Tensor& tensor) {
  require(tensor.dim() == 2, "{} has shape {}, expected a matrix", name, shape_of(tensor));
}

void check_scale_dtype(std::string_view name, const Tensor& scales) {
  const ScalarType type = scales.scalar_type();
  require(type == ScalarType::Float8_e4m3fn || type == ScalarType::Byte,
          "the block scales of {} have dtype {}, expected float8_e4m3fn or uint8", name, toString(type));
}

Tensor allocate_scales(size_t bytes, const Tensor& neighbour) {
  return allocate(std::array{static_cast<int64_t>(bytes)}, ScalarType::Float8_e4m3fn, neighbour);
}

/// The codes, the block scales, which may be empty, and the scale, which is empty if it was given.
std::tuple<Tensor, Tensor, Tensor> quantize(const Tensor& values, int64_t format_number, const OptionalTensor& scale,
                                            bool check_finite) {
  check_is_matrix("the matrix", values);
  const Format format = kFormats.at(format_number);
  const Tensor rows = packed(values);
  QuantizeCall call{format, rows.size(0), rows.size(1), rows.const_data_ptr(), dtype_of("the matrix", rows)};
  call.block_scale_bytes = block_scale_bytes(format, call.rows, call.columns);
  Tensor codes =
      allocate(std::array{call.rows, call.columns / codes_per_byte(format)}, kCodeTypes.at(format_number), rows);
  Tensor block_scales = allocate_scales(call.block_scale_bytes, rows);
  Tensor found = allocate(std::array<int64_t, 1>{scale ? 0 : 1}, ScalarType::Float, rows);
  call.codes = codes.mutable_data_ptr();
  call.block_scales = block_scales.mutable_data_ptr();
  call.scale = const_cast<float*>(scalar_of("scale", scale.value_or(found), "the matrix", rows));
  call.scaling = scale ? Scaling::given : check_finite ? Scaling::checked : Scaling::unchecked;
  quantize_matrix(call, site_of(rows));
  return {codes, block_scales, found};
}

Tensor dequantize(const Tensor& codes, const OptionalTensor& block_scales, const Tensor& scale, ScalarType dtype) {
  const HeldMatrix matrix("the matrix", codes, block_scales);
  Tensor values = allocate(std::array{matrix.view().rows, matrix.view().columns}, dtype, codes);
  dequantize_matrix(matrix.view(), scalar_of("scale", scale, "the matrix", codes), values.mutable_data_ptr(),
                    dtype_of("the result", values), site_of(codes));
  return values;
}

Tensor swizzle(const Tensor& scales) {
  check_is_matrix("block_scales", scales);
  check_scale_dtype("the matrix", scales);
  const int64_t rows = scales.size(0);
  const int64_t columns = scales.size(1) * kBlock;
  Tensor swizzled = allocate_scales(block_scale_bytes(Format::nvfp4, rows, columns), scales);
  swizzle_block_scales(packed(scales).const_data_ptr(), rows, columns, swizzled.mutable_data_ptr());
  return swizzled;
}

void add_matrix_kernels(torch::stable::detail::StableLibrary& library) {
  library.impl("quantize_matrix", TORCH_BOX(&quantize));
  library.impl("dequantize_matrix", TORCH_BOX(&dequantize));
}

}  // namespace

QuantizedMatrix outline_of(std::string_view name, const Tensor& codes) {
  check_is_matrix(name, codes);
  const auto* type = std::ranges::find(kCodeTypes, codes.scalar_type());
  require(type != kCodeTypes.end(), "{} has dtype {}, expected codes, such as float8_e4m3fn, or uint8 for nvfp4", name,
          toString(codes.scalar_type()));
  const Format format = kFormats.at(type - kCodeTypes.begin());
  return {format, codes.size(0), codes.size(1) * codes_per_byte(format)};
}

Tensor as_operand(const Tensor& tensor) {
  Tensor rows = packed(tensor);
  const bool is_aligned = reinterpret_cast<uintptr_t>(rows.const_data_ptr()) % kGpuMatrixAlignment == 0;
  return is_aligned || !rows.is_cuda() ? rows : torch::stable::clone(rows);
}

HeldMatrix::HeldMatrix(std::string_view name, const Tensor& codes, const OptionalTensor& block_scales)
    : view_(outline_of(name, codes)), codes_(as_operand(codes)) {
  view_.codes = codes_.const_data_ptr();
  require(block_scales.has_value() == (view_.format == Format::nvfp4), "{} is {}, expected it {} block scales", name,
          to_string(view_.format), block_scales ? "without" : "with");
  if (!block_scales) return;
  check_scale_dtype(name, *block_scales);
  check_device("a tensor of block scales", *block_scales, name, codes);
  // Row-major scales often have the right count, so the shape must say that these are swizzled.
  const std::array flat{static_cast<int64_t>(block_scale_bytes(view_.format, view_.rows, view_.columns))};
  const std::array tiled{32 * ceil_div(view_.rows, 128), kBlock * ceil_div(view_.columns, 4 * kBlock)};
  const auto shape = shape_of(*block_scales);
  require(std::ranges::equal(shape, flat) || std::ranges::equal(shape, tiled),
          "the block scales of {} have shape {}, expected {} for {} x {} values: pass row-major scales through "
          "ttfuse.swizzle_scales, and flatten swizzled ones",
          name, shape, flat, view_.rows, view_.columns);
  view_.block_scales = block_scales_.emplace(as_operand(*block_scales)).const_data_ptr();
  view_.block_scale_bytes = flat[0];
}

const float* scalar_of(std::string_view name, const Tensor& scalar, std::string_view owner, const Tensor& neighbour) {
  require(scalar.numel() > 0, "{} is empty, expected one float32 value", name);
  require(scalar.numel() == 1, "{} has shape {}, expected one float32 value", name, shape_of(scalar));
  check_dtype(name, scalar, "every scale", DType::f32);
  check_device(name, scalar, owner, neighbour);
  return scalar.const_data_ptr<float>();
}

Site site_of(const Tensor& tensor) {
  const Device device = device_of(tensor);
  return {device, current_stream(device), current_threads()};
}

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def(
      "quantize_matrix(Tensor values, int format, Tensor? scale, bool check_finite) -> (Tensor, Tensor, Tensor)");
  library.def("dequantize_matrix(Tensor codes, Tensor? block_scales, Tensor scale, ScalarType dtype) -> Tensor");
  library.def("swizzle_scales(Tensor block_scales) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) {
  add_matrix_kernels(library);
  library.impl("swizzle_scales", TORCH_BOX(&swizzle));
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CUDA, library) { add_matrix_kernels(library); }

}  // namespace ttfuse::pytorch
