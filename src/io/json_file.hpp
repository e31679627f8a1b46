#pragma once

#include <nlohmann/json.hpp>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"

namespace ttfuse {

inline nlohmann::json read_json_object(const std::filesystem::path& path) {
  nlohmann::json json = nlohmann::json::parse(as_text(map_file(path).bytes), nullptr, false);
  within_file(path, [&] { require(json.is_object(), "it is not a JSON object"); });
  return json;
}

}  // namespace ttfuse
