// Stores a checkpoint's layers in 8 or 4 bits. load_layer reads the result like any other layer.
#pragma once

#include "ttfuse/layer_file.hpp"

namespace ttfuse {

struct RankError {
  int64_t rank;
  double error;  ///< Of W as it loads, in the Frobenius norm, relative to the original at that rank.
};

struct QuantizedLayer {
  std::string name;
  LayerSpec spec;
  size_t bytes_before, bytes_after;  ///< Of all its tensors.
  /// At the declared ranks, or else at the powers of two and the full rank. The highest is last.
  std::vector<RankError> errors;
};

struct QuantizedCheckpoint {
  Tensors converted;  ///< The layers' codes and scales.
  Tensors unchanged;  ///< Every other tensor, biases included, over the checkpoint's own bytes.
  std::vector<QuantizedLayer> layers;
};

/// Takes every layer, or the one called `name`. Throws if there is none, or if one is quantised or not finite.
QuantizedCheckpoint quantize_checkpoint(const TensorFile& checkpoint, Format format,
                                        std::optional<std::string_view> name = {});

}  // namespace ttfuse
