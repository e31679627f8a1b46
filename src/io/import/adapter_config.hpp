#pragma once

#include <functional>

#include "ttfuse/safetensors.hpp"

namespace ttfuse::importing {

/// What PEFT puts in front of a module's path.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

/// The adapter_config.json beside a checkpoint. It is read once, when a layer first needs it.
class AdapterConfig {
 public:
  explicit AdapterConfig(std::filesystem::path checkpoint) : checkpoint_(std::move(checkpoint)) {}

  /// The "alpha" and "r" of a layer. Empty if there is no such file.
  Metadata values_for(std::string_view layer);

  /// A value of a setting, for the modules that it matches.
  struct Rule {
    std::string setting, value;
    std::function<bool(std::string_view module)> matches;
  };

 private:
  std::filesystem::path checkpoint_;
  std::optional<std::vector<Rule>> rules_;
};

}  // namespace ttfuse::importing
