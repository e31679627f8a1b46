#include "io/import/settings.hpp"

#include <fnmatch.h>

#include <cmath>

#include "io/layer_keys.hpp"
#include "io/messages.hpp"
#include "io/numbers.hpp"

namespace ttfuse::importing {
namespace {

bool is_size(int64_t value) { return value >= 1 && value <= kMaxFeatures; }

}  // namespace

std::string option_name(std::string_view setting) {
  std::string name = fmt::format("--{}", setting);
  std::ranges::replace(name, '_', '-');
  return name;
}

bool matches_pattern(const std::string& pattern, const std::string& layer) {
  return fnmatch(pattern.c_str(), layer.c_str(), 0) == 0;
}

void Settings::Value::refuse(std::string_view expected) const {
  fail(ErrorKind::invalid_argument, "{} is {}, expected {}", origin, quote(text), expected);
}

const ImportSetting* Settings::find_option(std::string_view name) const {
  const ImportSetting* last = nullptr;
  for (const ImportSetting& setting : options_.settings) {
    if (setting.name == name && matches_pattern(setting.layers, layer_)) last = &setting;
  }
  return last;
}

std::optional<Settings::Value> Settings::find(std::string_view name) const {
  if (const ImportSetting* option = find_option(name)) return Value{option->value, option_name(name)};
  for (const std::string& key : {key_of(layer_, name), std::string(name)}) {
    if (metadata_.contains(key)) return Value{metadata_.at(key), "metadata " + quote(key)};
  }
  if (adapter_config_ && adapter_config_->contains(name)) {
    return Value{adapter_config_->find(name)->second, fmt::format("{} in adapter_config.json", name)};
  }
  return {};
}

void Settings::report_missing(std::span<const std::string_view> names) const {
  std::vector<std::string> options(names.size());
  std::ranges::transform(names, options.begin(), option_name);
  fail(ErrorKind::invalid_argument, "the tensors do not say {}, nor does the metadata{}: give {}",
       fmt::join(names, " or "), adapter_config_ ? " or an adapter_config.json beside the file" : "",
       fmt::join(options, " and "));
}

void Settings::need(std::initializer_list<std::string_view> names) const {
  std::vector<std::string_view> missing(names);
  std::erase_if(missing, [&](std::string_view name) { return has(name); });
  if (!missing.empty()) report_missing(missing);
}

Settings::Value Settings::at(std::string_view name) const {
  if (const auto value = find(name)) return *value;
  report_missing({&name, 1});
}

double Settings::number(std::string_view name) const {
  const Value value = at(name);
  const double number = parse_number<double>(value.text).value_or(NAN);
  if (!std::isfinite(number)) value.refuse("a finite number");
  return number;
}

bool Settings::flag(std::string_view name) const {
  const Value value = at(name);
  if (value.text == "true" || value.text == "True") return true;
  if (value.text == "false" || value.text == "False") return false;
  value.refuse("true or false");
}

int64_t Settings::size(std::string_view name) const {
  const Value value = at(name);
  const int64_t size = parse_number<int64_t>(value.text).value_or(0);
  if (!is_size(size)) value.refuse(fmt::format("an integer from 1 to {}", kMaxFeatures));
  return size;
}

std::vector<int64_t> Settings::sizes(std::string_view name) const {
  const Value value = at(name);
  const auto sizes = parse_integers(value.text);
  if (!sizes || !std::ranges::all_of(*sizes, is_size)) value.refuse("positive integers such as 4,8,16");
  return *sizes;
}

}  // namespace ttfuse::importing
