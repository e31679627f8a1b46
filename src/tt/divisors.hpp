#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ttfuse {

/// Ascending.
inline std::vector<int64_t> divisors_of(int64_t width) {
  std::vector<int64_t> divisors;
  for (int64_t small = 1; small * small <= width; ++small) {
    if (width % small != 0) continue;
    divisors.push_back(small);
    if (small * small != width) divisors.push_back(width / small);
  }
  std::ranges::sort(divisors);
  return divisors;
}

}  // namespace ttfuse
