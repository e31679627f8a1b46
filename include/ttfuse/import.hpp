// Other libraries' checkpoints, turned into ttfuse's layers. docs/import.md describes the sources.
#pragma once

#include "ttfuse/engine.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse {

/// A value that a source's tensors do not say.
struct ImportSetting {
  std::string name;          ///< As metadata spells it, such as "alpha" or "in_modes".
  std::string value;         ///< Such as "16", "true" or "4,6,5".
  std::string layers = "*";  ///< A shell pattern for the names of the layers that it is for.
};

struct ImportOptions {
  std::string source;
  /// The last one that matches a layer wins, and comes before the file's metadata and adapter_config.json.
  std::vector<ImportSetting> settings = {};
  /// Shell patterns for the layers to leave as they are.
  std::vector<std::string> skip = {};
};

struct ImportedLayer {
  std::string name;
  LayerSpec spec;
  double scale = 1;  ///< Already folded into the cores.
};

struct ImportedCheckpoint {
  Tensors converted;  ///< The layers' cores and biases.
  Tensors unchanged;  ///< Every other tensor, over the checkpoint's own bytes.
  std::vector<ImportedLayer> layers;
};

std::vector<std::string> import_sources();

/// The checkpoint's path may be empty. Otherwise adapter_config.json is looked for beside it.
ImportedCheckpoint import_checkpoint(const TensorFile& checkpoint, const ImportOptions& options);

}  // namespace ttfuse
