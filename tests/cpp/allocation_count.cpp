#include "allocation_count.hpp"

#include <cstdlib>
#include <new>

namespace {
thread_local int64_t count = 0;
}

int64_t ttfuse::test::allocation_count() { return count; }

// Replaced too, or AddressSanitizer's own would be paired with the delete below.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++count;
  return std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
