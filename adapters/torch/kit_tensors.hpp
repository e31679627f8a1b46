// PyTorch's tensors in the kit's layouts.
#pragma once

#include "tensors.hpp"
#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::pytorch {

/// Throws for a type that the kit does not have.
ops::Type type_of(std::string_view name, const Tensor& tensor);

bool lies_in(ops::Layout layout, const Tensor& tensor);

/// Uninitialised, on the device of `neighbour`.
Tensor allocate(const ops::View& view, const Tensor& neighbour);

/// The start of the memory of `tensor`, as a packed tensor of that shape.
Tensor reinterpret(const Tensor& tensor, std::span<const int64_t> shape, ops::Layout layout);

}  // namespace ttfuse::pytorch
