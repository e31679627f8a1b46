#pragma once

#include "io/import/draft.hpp"

namespace ttfuse::importing {

struct Source {
  std::string_view name;
  /// A layer's cores are NAME.`stem`K, for K from `first_index`.
  std::string_view stem;
  /// Of a stored core. With none, the tensors after the stem are not numbered, and the first step takes them.
  std::vector<std::string_view> axes;
  /// They end with cores in ttfuse's axes.
  std::vector<void (*)(Draft&)> steps;
  /// Beside in_features and out_features, which every source checks.
  std::vector<std::string_view> settings = {};
  size_t first_index = 0;
};

/// Throws, listing the sources, if there is none of that name.
const Source& find_source(std::string_view name);

}  // namespace ttfuse::importing
