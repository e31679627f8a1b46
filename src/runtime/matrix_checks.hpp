#pragma once

#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse {

/// Throws unless the format can hold a matrix of this size.
void check_matrix_size(std::string_view name, int64_t rows, int64_t columns);
/// Throws unless its size, its scales and its pointers are right for the device.
void check_matrix(std::string_view name, const QuantizedMatrix& matrix, Device device);
/// Throws for float64.
void check_value_dtype(std::string_view name, DType dtype);

void check_gemm_shape(const GemmShape& shape);
/// For a call of a valid shape.
void check_gemm_call(const GemmCall& call, DType out_dtype, Device device);

}  // namespace ttfuse
