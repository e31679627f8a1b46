#pragma once

#include <filesystem>

#include "ttfuse/tensor.hpp"

namespace ttfuse {

/// Maps a NumPy array of floats, int32 or int64. One in Fortran order is copied into row-major order.
Tensor read_npy(const std::filesystem::path& path);

/// All of a file that comes before the data.
std::string npy_header(DType dtype, std::span<const int64_t> shape);

}  // namespace ttfuse
