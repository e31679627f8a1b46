#pragma once

#include <cstdint>
#include <span>

namespace ttfuse::ops {

inline constexpr uint64_t kEmptyDigest = 0xcbf29ce484222325;

/// FNV-1a, continuing from `hash`. Engines store these numbers, so it may never change.
template <class Range>
uint64_t digest(const Range& values, uint64_t hash = kEmptyDigest) {
  for (const std::byte byte : std::as_bytes(std::span(values))) hash = (hash ^ uint64_t(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace ttfuse::ops
