#pragma once

#include <nlohmann/json.hpp>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse {

/// The same JSON, valid or not, with one space for each run of blanks between tokens. When the parser fails it spells
/// out every line break since the last string or number, which takes over ten seconds for a hundred million.
/// Throws if it is nested too deeply, before the parser has built a tree of it.
std::string compact_json(std::string_view json);

template <class Json = nlohmann::json>
Json read_json_object(const std::filesystem::path& path) {
  const MappedFile mapped = map_file(path);
  return within_file(path, [&] {
    require(mapped.bytes.size() <= kMaxHeaderBytes, "it has {} bytes, but the limit on a JSON file is {}",
            mapped.bytes.size(), kMaxHeaderBytes);
    Json json = Json::parse(compact_json(as_text(mapped.bytes)), nullptr, false);
    require(json.is_object(), "it is not a JSON object");
    return json;
  });
}

}  // namespace ttfuse
