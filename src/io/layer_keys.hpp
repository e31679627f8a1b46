#pragma once

#include <fmt/format.h>

#include <string>

namespace ttfuse {

inline std::string key_of(std::string_view layer, std::string_view part) {
  return fmt::format("{}{}{}", layer, layer.empty() ? "" : ".", part);
}

inline std::string core_key(std::string_view layer, size_t k) { return key_of(layer, fmt::format("cores.{}", k)); }

}  // namespace ttfuse
