#pragma once

#include "tt/integer.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// The workspace of a library tactic: one matrix, such as W or the hidden values, and then the library's own.
struct GemmWorkspace {
  /// cuBLASLt wants this of its workspace. The caller's is aligned less, so it starts with some slack.
  static constexpr size_t kAlignment = 256;
  static constexpr size_t kLibraryBytes = size_t{1} << 20;
  int64_t pitch;
  size_t library, total;

  constexpr GemmWorkspace(int64_t rows, int64_t columns, DType dtype)
      : pitch(round_up(columns, 8)),
        library(round_up(rows * pitch * size_of(dtype), kAlignment)),
        total(kAlignment + library + kLibraryBytes) {}
};

}  // namespace ttfuse
