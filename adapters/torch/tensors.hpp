// PyTorch's tensors, streams and threads in ttfuse's terms.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <span>
#include <string_view>

#include "ttfuse/call.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse::pytorch {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Integers = std::vector<int64_t>;

inline std::span<const int64_t> shape_of(const Tensor& tensor) {
  const auto sizes = tensor.sizes();
  return {sizes.data(), sizes.size()};
}

/// As a state and a workspace must be.
inline bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kWorkspaceAlignment == 0;
}

/// Throws for a type that is not a DType.
DType dtype_of(std::string_view name, const Tensor& tensor);
/// For a tensor on the CPU or a GPU.
Device device_of(const Tensor& tensor);

/// Each throws unless `tensor` matches what `owner` has.
void check_dtype(std::string_view name, const Tensor& tensor, std::string_view owner, DType expected);
void check_device(std::string_view name, const Tensor& tensor, std::string_view owner, const Tensor& expected);
void check_shape(std::string_view name, const Tensor& tensor, std::span<const int64_t> expected);

/// Packed and uninitialised, from PyTorch's allocator, on the device of `neighbour`.
Tensor allocate(std::span<const int64_t> shape, ScalarType type, const Tensor& neighbour);
/// `tensor` itself if it is packed, or else a copy.
Tensor packed(const Tensor& tensor);
/// Packed bytes, likewise.
Tensor allocate_bytes(size_t bytes, const Tensor& neighbour);
/// Copies a core to `to`, on the current stream. Both are of the type and on the device of `neighbour`.
void copy_core(const CoreView& from, const CoreView& to, const Tensor& neighbour);
/// The elements from one row to the next, unless the rows overlap, have gaps inside or lie unevenly.
std::optional<int64_t> row_stride(const Tensor& tensor);

/// PyTorch's current stream on a GPU.
Stream current_stream(Device device);
int current_threads();

}  // namespace ttfuse::pytorch
