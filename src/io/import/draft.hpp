#pragma once

#include <set>

#include "io/import/adapter_config.hpp"
#include "io/import/array.hpp"
#include "io/import/settings.hpp"

namespace ttfuse::importing {

/// A layer on its way to ttfuse's form. A source's steps take its tensors out of the checkpoint and reshape them.
struct Draft {
  std::string name;
  AdapterConfig& adapter_config;
  Tensors& checkpoint;
  Settings settings;
  std::vector<Tensor> cores = {};
  std::optional<Tensor> bias = {};
  double scale = 1;
  std::set<DType> stored_dtypes = {};  ///< Of the cores and the bias.

  /// The tensor NAME.`part`, or null.
  [[nodiscard]] const Tensor* find(std::string_view part) const;
  /// Quoted, for messages.
  [[nodiscard]] std::string label(std::string_view part) const;
  /// Takes NAME.`part` out of the checkpoint. Throws unless it is there and holds floats.
  Tensor take(std::string_view part);
  /// The same, for a tensor whose dtype the layer keeps.
  Tensor take_weights(std::string_view part);

  /// Throws unless the cores, by now 4-D, form a train.
  [[nodiscard]] Shape shape() const;
  /// Folds the scale in, and adds the layer's tensors to `converted`.
  ImportedLayer finish(Tensors& converted);
};

}  // namespace ttfuse::importing
