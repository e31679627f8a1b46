// Whole models, from files to files. docs/compress.md says which tensors are replaced.
#pragma once

#include "ttfuse/decompose.hpp"

namespace ttfuse {

struct CompressOptions {
  DecomposeOptions decomposition = {};
  /// Shell patterns for layers' names. If `only` has any, no other layer is replaced.
  std::vector<std::string> only = {}, skip = {};
  /// Layers stored as inputs x outputs, besides those that are recognised as GPT-2's.
  std::vector<std::string> transposed = {};
  /// Called before each layer, and once at the end, with the share of the work that is done.
  std::function<void(double done, std::string_view layer)> progress = {};
};

/// What became of a matrix NAME.weight.
struct CompressedLayer {
  std::string name;
  int64_t in_features, out_features;
  bool transposed = false;
  std::optional<LayerSpec> spec = {};  ///< Absent if it stayed dense.
  double error = 0;
  std::string reason = {};  ///< Why it stayed dense.
};

struct CompressReport {
  std::vector<CompressedLayer> layers;
  size_t bytes_before = 0, bytes_after = 0;  ///< Of all tensors.
  std::vector<std::string> left_out = {};    ///< What the input folder has that was not copied.
};

/// `input` is what read_model opens. A folder or an index gives a new folder, unless `output` ends in .safetensors.
/// It holds one tensor in memory at a time. The output appears whole or not at all, and never replaces the input.
CompressReport compress_model(const std::filesystem::path& input, const std::filesystem::path& output,
                              const CompressOptions& options = {});

/// `weight` as a layer that is smaller than it, or else the reason for leaving it dense.
struct Verdict {
  std::optional<Decomposition> layer;
  std::string reason = {};
};
Verdict compress_weight(const DenseWeight& weight, DecomposeOptions options = {});

}  // namespace ttfuse
