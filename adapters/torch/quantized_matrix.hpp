// Tensors of codes. Their dtype says the format, and NVFP4 is uint8.
#pragma once

#include "tensors.hpp"
#include "ttfuse/quantized_matrix.hpp"

namespace ttfuse::pytorch {

/// The format and the size of a matrix of codes, with no pointer. Throws unless it is one.
QuantizedMatrix outline_of(std::string_view name, const Tensor& codes);

/// `tensor` itself if it is packed and aligned as an operand must be, or else a copy.
Tensor as_operand(const Tensor& tensor);

/// Checks codes and their block scales, and keeps them packed for a call.
class HeldMatrix {
 public:
  HeldMatrix(std::string_view name, const Tensor& codes, const std::optional<Tensor>& block_scales);

  [[nodiscard]] const QuantizedMatrix& view() const { return view_; }

 private:
  QuantizedMatrix view_;
  Tensor codes_;
  std::optional<Tensor> block_scales_;
};

/// Throws unless `scalar` is one float32 on the device of `neighbour`, which is called `owner`.
const float* scalar_of(std::string_view name, const Tensor& scalar, std::string_view owner, const Tensor& neighbour);

Site site_of(const Tensor& tensor);

}  // namespace ttfuse::pytorch
