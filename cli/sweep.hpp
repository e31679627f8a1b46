#pragma once

#include "options.hpp"

namespace ttfuse::cli {

/// What `plan` and `bench` go through: a layer from a file or of a given shape, at some token counts and ranks.
class Sweep {
 public:
  struct Case {
    int64_t tokens, rank;
  };

  void add_options(CLI::App& command);

  [[nodiscard]] LayerSpec spec() const;
  /// The file's, or random ones.
  [[nodiscard]] OwnedWeights weights() const;
  [[nodiscard]] Options options() const { return {placement_.device(), dtype_}; }
  [[nodiscard]] size_t max_workspace_bytes() const { return placement_.max_workspace_bytes(); }
  [[nodiscard]] std::vector<Case> cases(const Engine& engine) const;

 private:
  [[nodiscard]] Shape given_shape() const;

  std::optional<std::string> file_, layer_;
  std::optional<int64_t> in_features_, out_features_;
  std::vector<int64_t> in_modes_, out_modes_, bonds_;
  int64_t max_rank_ = 16;
  std::vector<int64_t> tokens_, ranks_;
  std::optional<DType> dtype_;
  Placement placement_;
};

}  // namespace ttfuse::cli
