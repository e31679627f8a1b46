#pragma once

#include <filesystem>

#include "ttfuse/shape.hpp"

namespace ttfuse {

inline constexpr size_t kMaxShapeListBytes = size_t{4} << 20;

struct ListedShape {
  std::string name;
  Shape shape;
  std::vector<int64_t> tokens;  ///< May be empty.
};

/// The rows of a table with the columns layer, in_modes, out_modes, bonds and tokens, as a spreadsheet saves it.
std::vector<ListedShape> read_shape_list(const std::filesystem::path& path);

}  // namespace ttfuse
