#pragma once

#include <string_view>

#include "ttfuse/call.hpp"
#include "ttfuse/plan.hpp"

namespace ttfuse {

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes);

/// Throws if the pointer is null or misaligned.
void check_buffer(std::string_view name, const void* pointer, size_t alignment);

/// Throws unless a call with tokens and an x_stride has the buffers that `plan` needs, apart from each other.
void check_buffers(const Shape& shape, DType dtype, const Plan& plan, const Call& call);

}  // namespace ttfuse
