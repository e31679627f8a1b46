#include "ttfuse/format.hpp"

#include <algorithm>

#include "tt/check.hpp"

namespace ttfuse {
namespace {

constexpr std::array<std::string_view, kFormats.size()> kNames{"fp8-e4m3", "fp8-e5m2", "int8", "nvfp4"};

}  // namespace

std::string_view to_string(Format format) { return kNames.at(static_cast<size_t>(format)); }

Format format_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "the format is {:?}, expected one of {}", name, fmt::join(kNames, ", "));
  return kFormats.at(found - kNames.begin());
}

}  // namespace ttfuse
