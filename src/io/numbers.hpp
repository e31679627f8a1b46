#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ttfuse {

/// Absent unless all of `text` is the number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return {};
  return value;
}

/// Such as 1,16,256 or 8x8x64.
inline std::optional<std::vector<int64_t>> parse_integers(std::string_view text) {
  std::vector<int64_t> list;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find_first_of(",x", begin), text.size());
    const auto value = parse_number<int64_t>(text.substr(begin, end - begin));
    if (!value) return {};
    list.push_back(*value);
    begin = end + 1;
  }
  return list;
}

}  // namespace ttfuse
