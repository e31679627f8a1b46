#pragma once

#include "ttfuse/safetensors.hpp"

namespace ttfuse::importing {

/// What PEFT puts in front of a module's path.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";

/// The "alpha" and "r" of a layer, from the adapter_config.json beside a checkpoint. Empty if there is no such file.
Metadata read_adapter_config(const std::filesystem::path& checkpoint, std::string_view layer);

}  // namespace ttfuse::importing
