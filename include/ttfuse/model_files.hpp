#pragma once

#include "ttfuse/safetensors.hpp"

namespace ttfuse {

/// The safetensors files of one model. No tensor is in two of them.
struct ModelFiles {
  std::vector<TensorFile> shards;
  std::filesystem::path folder = {};  ///< Empty if a single file was named.
  std::filesystem::path index = {};   ///< Empty if there is none.

  /// The paths of the shards and the index.
  [[nodiscard]] std::vector<std::filesystem::path> paths() const;
  /// All the tensors and metadata, as if they were in one file.
  [[nodiscard]] TensorFile merged() const;
};

/// Opens a safetensors file, an index of shards such as model.safetensors.index.json, or a folder with one of these.
ModelFiles read_model(const std::filesystem::path& path);

}  // namespace ttfuse
