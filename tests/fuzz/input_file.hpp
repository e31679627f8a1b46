// A fuzzer replaces map_file: AddressSanitizer sees a read past the end of the heap, but not of a mapping.
#pragma once

#include <cstdlib>

#include "io/mapped_file.hpp"

namespace ttfuse::fuzz {

/// From now on, every file that the library reads has these bytes.
void set_file(std::string_view bytes);

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline void check(bool holds) {
  if (!holds) std::abort();
}

}  // namespace ttfuse::fuzz
