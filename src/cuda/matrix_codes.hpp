// Kernels that turn matrices into codes and back, on the current device.
#pragma once

#include "ttfuse/quantized_matrix.hpp"

namespace ttfuse::cuda {

/// What NaN or infinity does: it makes the matrix's scale NaN, or else is left out of that scale and encoded as NaN.
enum class NotFinite { spoils_matrix, spoils_block };

void launch_find_scale(const QuantizeCall& call, Stream stream, NotFinite rule = NotFinite::spoils_matrix);
void launch_encode(const QuantizeCall& call, Stream stream, NotFinite rule = NotFinite::spoils_matrix);
/// A null `scale` means 1.
void launch_decode_matrix(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype, Stream stream);

/// A zero in device memory, aligned to 256 bytes.
const float* device_zero();

}  // namespace ttfuse::cuda
