// A layer in a file is NAME.cores.0, NAME.cores.1, ... and optionally NAME.bias and NAME.ranks. NAME may be empty.
#pragma once

#include <functional>

#include "ttfuse/engine.hpp"
#include "ttfuse/format.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse {

/// Weights in host memory that they own. Copies share it.
class OwnedWeights {
 public:
  /// Gives the contiguous values of a core, or of the bias if `core` is absent.
  using Source = std::function<std::vector<std::byte>(std::optional<size_t> core)>;

  /// The values of the cores and the bias have spec.core_dtype.
  OwnedWeights(const LayerSpec& spec, const Source& source);

  [[nodiscard]] const Weights& weights() const { return weights_; }

 private:
  std::shared_ptr<std::vector<std::vector<std::byte>>> memory_;
  Weights weights_;
};

/// A layer as a file's header describes it.
struct StoredLayer {
  std::string name;
  /// Its core_dtype holds every core and the bias exactly.
  LayerSpec spec;
  std::vector<std::string> tensor_names;
  /// Set if the cores are quantised. They are decoded to spec.core_dtype on loading.
  std::optional<Format> format = {};
};

/// Every layer in the file, by name. Throws if one is broken.
std::vector<StoredLayer> list_layers(const TensorFile& file);

/// The layer called `name`, or with no name the file's only layer.
StoredLayer find_layer(const TensorFile& file, std::optional<std::string_view> name = {});

/// Copies that layer out of the file.
OwnedWeights load_layer(const TensorFile& file, std::optional<std::string_view> name = {});
/// The same for a layer that was found in this file.
OwnedWeights load_layer(const TensorFile& file, const StoredLayer& layer);

/// A copy of host weights, for write_safetensors. Merge several to save a model.
Tensors layer_tensors(const Weights& weights, std::string_view name = {});

}  // namespace ttfuse
