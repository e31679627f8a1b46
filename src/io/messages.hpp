#pragma once

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <vector>

#include "tt/check.hpp"

namespace ttfuse {

/// Text from a file, made short and harmless to a terminal: control characters and broken UTF-8 are escaped.
inline std::string quote(std::string_view text) {
  constexpr size_t kMostBytes = 1000;
  return fmt::format("{:?}{}", text.substr(0, kMostBytes), text.size() > kMostBytes ? "..." : "");
}

/// The first names of a list, or of a map's keys, quoted.
template <class Names>
std::string quote_names(const Names& names) {
  constexpr size_t kMostNames = 20;
  std::vector<std::string> shown;
  for (const auto& entry : names) {
    if (shown.size() == kMostNames) {
      return fmt::format("{} and {} more", fmt::join(shown, ", "), names.size() - kMostNames);
    }
    if constexpr (requires { entry.first; }) {
      shown.push_back(quote(entry.first));
    } else {
      shown.push_back(quote(entry));
    }
  }
  return shown.empty() ? "none" : fmt::format("{}", fmt::join(shown, ", "));
}

/// Runs `action`, and puts `context` in front of the message of any error.
template <class Action>
decltype(auto) within(std::string_view context, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(ErrorKind::file, "{}: {}", context, error.what());
  }
}

template <class Action>
decltype(auto) within_file(const std::filesystem::path& path, Action&& action) {
  return within(quote(path.native()), action);
}

/// Throws with errno's text unless a system call succeeded.
inline void check_system(bool succeeded, std::string_view verb, const std::filesystem::path& path) {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  fail(ErrorKind::file, "cannot {} {}: {}", verb, quote(path.native()), cause);
}

}  // namespace ttfuse
