#pragma once

#include <algorithm>
#include <cstdint>

namespace ttfuse::cpu {

struct Range {
  int64_t begin = 0, end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Block number `index` of `total`, in blocks of `size`.
inline Range block_of(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min(total, (index + 1) * size)};
}

}  // namespace ttfuse::cpu
