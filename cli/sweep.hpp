#pragma once

#include "options.hpp"

namespace ttfuse::cli {

/// Cores that keep the variance of their input at full rank.
OwnedWeights random_weights(const LayerSpec& spec);

/// What `plan`, `bench` and `tune` go through: a layer from a file or of a given shape, at some token counts and ranks.
class Sweep {
 public:
  void add_options(CLI::App& command);

  [[nodiscard]] LayerSpec spec() const;
  /// The file's, or random ones.
  [[nodiscard]] OwnedWeights weights() const;
  [[nodiscard]] Options options() const { return placement_.options(dtype_); }
  /// Each has tokens, a rank and the limit on workspace.
  [[nodiscard]] std::vector<Call> cases(const Engine& engine) const;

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
