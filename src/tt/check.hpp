#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ttfuse/error.hpp"

namespace ttfuse {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw Error(kind, fmt::format(message, std::forward<Args>(args)...));
}

/// Formats the message only on failure, so a check that passes does not allocate.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) fail(ErrorKind::invalid_argument, message, std::forward<Args>(args)...);
}

}  // namespace ttfuse
