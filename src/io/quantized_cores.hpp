// The tensors of a quantised layer, as docs/file-format.md lays them out.
#pragma once

#include "ttfuse/layer_file.hpp"

namespace ttfuse {

/// What NAME.quantization holds.
struct Quantization {
  Format format;
  DType dtype;  ///< That the cores had, and are decoded to.
  Shape shape;
};

/// `key` is the tensor's name.
Quantization parse_quantization(const Tensor& tensor, const std::string& key, size_t core_count);

/// One of a core's tensors.
struct Part {
  std::string key, dtype;
  int64_t count;
};

/// The codes, the block scales and the bond scales. One with a count of 0 is not stored.
std::array<Part, 3> parts_of(std::string_view layer, size_t k, const CoreShape& shape, Format format);

/// Absent if the layer's cores are plain values. Checks the tensors of the cores, and adds their names to `keys`.
std::optional<Quantization> read_quantization(const TensorFile& file, std::string_view layer, size_t core_count,
                                              std::vector<std::string>& keys);

/// Core `k` of a layer that has a format, as values of its core_dtype.
std::vector<std::byte> decoded_core(const TensorFile& file, const StoredLayer& layer, size_t k);

/// All that replaces the cores of finite host weights.
Tensors quantized_tensors(const Weights& weights, Format format, std::string_view layer);

}  // namespace ttfuse
