#pragma once

#include "ttfuse/import.hpp"

namespace ttfuse::importing {

/// "--in-modes" for "in_modes".
std::string option_name(std::string_view setting);

bool matches_pattern(const std::string& pattern, const std::string& layer);

/// What one layer's tensors do not say. The getters throw, naming the option, if a value is missing or malformed.
class Settings {
 public:
  Settings(const ImportOptions& options, const Metadata& metadata, std::string layer)
      : options_(options), metadata_(metadata), layer_(std::move(layer)) {}

  /// The values to use when neither an option nor the metadata gives one.
  void set_adapter_config(Metadata config) { adapter_config_ = std::move(config); }

  [[nodiscard]] bool has(std::string_view name) const { return find(name).has_value(); }
  [[nodiscard]] bool has_option(std::string_view name) const { return find_option(name) != nullptr; }
  /// Throws, naming all that are missing.
  void need(std::initializer_list<std::string_view> names) const;

  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] int64_t size(std::string_view name) const;
  [[nodiscard]] std::vector<int64_t> sizes(std::string_view name) const;

 private:
  struct Value {
    std::string text, origin;

    [[noreturn]] void refuse(std::string_view expected) const;
  };

  [[nodiscard]] const ImportSetting* find_option(std::string_view name) const;
  [[nodiscard]] std::optional<Value> find(std::string_view name) const;
  [[nodiscard]] Value at(std::string_view name) const;
  [[noreturn]] void report_missing(std::span<const std::string_view> names) const;

  const ImportOptions& options_;
  const Metadata& metadata_;
  std::string layer_;
  std::optional<Metadata> adapter_config_;
};

}  // namespace ttfuse::importing
