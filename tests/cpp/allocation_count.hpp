#pragma once

#include <cstdint>

namespace ttfuse::test {

/// The calls of operator new on this thread so far, the library's included.
int64_t allocation_count();

}  // namespace ttfuse::test
