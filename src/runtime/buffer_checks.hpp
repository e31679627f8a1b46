#pragma once

#include <string_view>

#include "ttfuse/call.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse {

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes);

/// Throws if the pointer is null or misaligned.
void check_buffer(std::string_view name, const void* pointer, size_t alignment);
void check_x(const Shape& shape, DType dtype, const void* x, int64_t x_stride);
void check_ranks(RankSource source, const int32_t* device_ranks);
void check_workspace(const void* workspace, size_t bytes, size_t needed_bytes);
/// Throws unless borrowed weights are those of this layer.
void check_weights(const Weights& weights, const Shape& shape, DType dtype, Device device);

/// Throws unless a call with tokens and an x_stride has the buffers that `plan` needs, apart from each other.
void check_buffers(const Shape& shape, DType dtype, const Plan& plan, const Call& call);
/// For 8-bit compute, whose codes share their scale: one such weight would spoil every output.
void check_finite(const Weights& host);

}  // namespace ttfuse
