// The number formats of 8 bits and fewer. docs/precision.md describes them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ttfuse {

/// Files hold these numbers, so their order is fixed.
enum class Format { fp8_e4m3, fp8_e5m2, int8, nvfp4 };

inline constexpr std::array kFormats{Format::fp8_e4m3, Format::fp8_e5m2, Format::int8, Format::nvfp4};

/// "fp8-e4m3", "fp8-e5m2", "int8" or "nvfp4".
std::string_view to_string(Format format);
/// Throws, listing the names, if there is no such format.
Format format_named(std::string_view name);

constexpr int64_t codes_per_byte(Format format) { return format == Format::nvfp4 ? 2 : 1; }

}  // namespace ttfuse
