#pragma once

#include <nlohmann/json.hpp>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse {

/// The same JSON, valid or not, without the blanks that follow a line break or a tab. When the parser fails it spells
/// out each such character since the last string or number, which takes over ten seconds for a hundred million.
inline std::string without_indentation(std::string_view json) {
  std::string kept;
  bool after_break = false;
  for (const char next : json) {
    const bool is_break = next == '\n' || next == '\r' || next == '\t';
    if (after_break && (is_break || next == ' ')) continue;
    after_break = is_break;
    kept += next;
  }
  return kept;
}

template <class Json = nlohmann::json>
Json read_json_object(const std::filesystem::path& path) {
  const MappedFile mapped = map_file(path);
  return within_file(path, [&] {
    require(mapped.bytes.size() <= kMaxHeaderBytes, "it has {} bytes, but the limit on a JSON file is {}",
            mapped.bytes.size(), kMaxHeaderBytes);
    Json json = Json::parse(without_indentation(as_text(mapped.bytes)), nullptr, false);
    require(json.is_object(), "it is not a JSON object");
    return json;
  });
}

}  // namespace ttfuse
