// Quantised cores as the TT operator's attributes. They are the tensors of a quantised layer's file, with those of
// the cores joined, so the file's reader checks and decodes them.
#pragma once

#include "ttfuse/layer_file.hpp"
#include "ttfuse/ops/attributes.hpp"

namespace ttfuse::ops {

class TTCodes {
 public:
  /// Throws unless the attributes hold quantised cores of this shape. Reads no weights.
  TTCodes(const Attributes& attributes, const Shape& shape);

  /// That the cores are decoded to.
  [[nodiscard]] DType dtype() const { return layer_.spec.core_dtype; }
  /// Contiguous values.
  [[nodiscard]] std::vector<std::byte> decoded(size_t core) const;

 private:
  TensorFile file_;
  StoredLayer layer_;
};

}  // namespace ttfuse::ops
