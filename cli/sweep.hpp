#pragma once

#include "io/shape_list.hpp"
#include "options.hpp"
#include "report.hpp"

namespace ttfuse::cli {

/// Cores that keep the variance of their input at full rank.
OwnedWeights random_weights(const LayerSpec& spec);

/// What `plan`, `bench` and `tune` go through: a layer from a file, of a given shape, or each of a list of shapes, at
/// some token counts and ranks.
class Sweep {
 public:
  void add_options(CLI::App& command);

  /// Calls `report` with the sweep of each layer. It prints text, or with `--json` returns what is to be printed.
  void report_each(const std::function<Json(const Sweep&)>& report) const;
  [[nodiscard]] bool wants_json() const { return json_; }

  [[nodiscard]] LayerSpec spec() const;
  /// The file's, or random ones.
  [[nodiscard]] OwnedWeights weights() const;
  [[nodiscard]] Options options() const { return placement_.options(dtype_); }
  /// Each has tokens, a rank and the limit on workspace.
  [[nodiscard]] std::vector<Call> cases(const Engine& engine) const;

 private:
  [[nodiscard]] Shape given_shape() const;
  [[nodiscard]] Sweep of_row(const ListedShape& row) const;

  std::optional<std::string> file_, layer_, shape_list_;
  std::optional<Shape> listed_;
  std::optional<int64_t> in_features_, out_features_;
  std::vector<int64_t> in_modes_, out_modes_, bonds_;
  int64_t max_rank_ = 16;
  std::vector<int64_t> tokens_, ranks_;
  std::optional<DType> dtype_;
  Placement placement_;
  bool json_ = false;
};

}  // namespace ttfuse::cli
