#include "io/import/adapter_config.hpp"

#include <regex>

#include "io/json_file.hpp"

namespace ttfuse::importing {
namespace {

/// Ordered, because the first pattern that matches wins.
using Json = nlohmann::ordered_json;
using Rule = AdapterConfig::Rule;

void check_length(std::string_view what, std::string_view text) {
  constexpr size_t kMostBytes = 1000;  // std::regex recurses on every character.
  if (text.size() > kMostBytes) fail(ErrorKind::file, "the {} {} is over {} bytes", what, quote(text), kMostBytes);
}

/// PEFT's rule: a regular expression for the last parts of a module's path.
auto matcher(const std::string& pattern) try {
  check_length("pattern", pattern);
  return [expression = std::regex("(.*\\.)?(" + pattern + ")")](std::string_view module) {
    check_length("name", module);
    return std::regex_match(module.begin(), module.end(), expression);
  };
} catch (const std::regex_error& error) {
  fail(ErrorKind::file, "the pattern {} is not a regular expression: {}", quote(pattern), error.what());
}

std::string number_text(const Json& value, std::string_view setting) {
  require(value.is_number(), "{} is of type {}, expected a number", setting, value.type_name());
  return value.dump();
}

std::vector<Rule> rules_of(const Json& config) {
  std::vector<Rule> rules;
  for (const auto& [setting, patterns_name] : {std::pair{"alpha", "alpha_pattern"}, {"r", "rank_pattern"}}) {
    const auto patterns = config.find(patterns_name);
    if (patterns != config.end() && !patterns->is_null()) {
      require(patterns->is_object(), "{} is of type {}, expected an object", patterns_name, patterns->type_name());
      for (const auto& [pattern, value] : patterns->get_ref<const Json::object_t&>()) {
        rules.push_back({setting, number_text(value, setting), matcher(pattern)});
      }
    }
    if (config.contains(setting)) {
      rules.push_back({setting, number_text(config[setting], setting), [](std::string_view) { return true; }});
    }
  }
  return rules;
}

std::vector<Rule> read_rules(const std::filesystem::path& checkpoint) {
  const std::filesystem::path path = checkpoint.parent_path() / "adapter_config.json";
  if (checkpoint.empty() || !std::filesystem::exists(path)) return {};
  const Json config = read_json_object<Json>(path);
  return within_file(path, [&] { return rules_of(config); });
}

}  // namespace

Metadata AdapterConfig::values_for(std::string_view layer) {
  if (!rules_) rules_ = read_rules(checkpoint_);
  if (layer.starts_with(kPeftPrefix)) layer.remove_prefix(kPeftPrefix.size());
  Metadata values;
  for (const Rule& rule : *rules_) {
    if (!values.contains(rule.setting) && rule.matches(layer)) values[rule.setting] = rule.value;
  }
  return values;
}

}  // namespace ttfuse::importing
