#include "allocation_count.hpp"

#include <cstdlib>
#include <new>

namespace {
thread_local int64_t count = 0;
}

int64_t ttfuse::test::allocation_count() { return count; }

void* operator new(size_t bytes) {
  ++count;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
