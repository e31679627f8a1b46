#include "io/import/adapter_config.hpp"

#include <nlohmann/json.hpp>
#include <regex>

#include "io/mapped_file.hpp"
#include "io/messages.hpp"

namespace ttfuse::importing {
namespace {

/// Ordered, because the first pattern that matches wins.
using Json = nlohmann::ordered_json;

/// PEFT's rule: a regular expression for the last parts of a module's path.
bool matches(const std::string& pattern, std::string_view module) {
  constexpr size_t kMostBytes = 1000;  // std::regex recurses on every character.
  require(std::max(pattern.size(), module.size()) <= kMostBytes, "the pattern {} or the name {} is over {} bytes",
          quote(pattern), quote(module), kMostBytes);
  try {
    return std::regex_match(module.begin(), module.end(), std::regex("(.*\\.)?(" + pattern + ")"));
  } catch (const std::regex_error& error) {
    fail(ErrorKind::file, "the pattern {} is not a regular expression: {}", quote(pattern), error.what());
  }
}

const Json* value_for(const Json& config, const char* name, const char* patterns_name, std::string_view module) {
  const auto patterns = config.find(patterns_name);
  if (patterns != config.end() && !patterns->is_null()) {
    require(patterns->is_object(), "{} is of type {}, expected an object", patterns_name, patterns->type_name());
    for (const auto& [pattern, value] : patterns->get_ref<const Json::object_t&>()) {
      if (matches(pattern, module)) return &value;
    }
  }
  return config.contains(name) ? &config[name] : nullptr;
}

}  // namespace

Metadata read_adapter_config(const std::filesystem::path& checkpoint, std::string_view layer) {
  const std::filesystem::path path = checkpoint.parent_path() / "adapter_config.json";
  if (checkpoint.empty() || !std::filesystem::exists(path)) return {};
  if (layer.starts_with(kPeftPrefix)) layer.remove_prefix(kPeftPrefix.size());
  const Json config = Json::parse(as_text(map_file(path).bytes), nullptr, false);
  Metadata values;
  within_file(path, [&] {
    require(config.is_object(), "it is not a JSON object");
    for (const auto& [name, patterns] : {std::pair{"alpha", "alpha_pattern"}, {"r", "rank_pattern"}}) {
      const Json* value = value_for(config, name, patterns, layer);
      if (value == nullptr) continue;
      require(value->is_number(), "{} is of type {}, expected a number", name, value->type_name());
      values[name] = value->dump();
    }
  });
  return values;
}

}  // namespace ttfuse::importing
