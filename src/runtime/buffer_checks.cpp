#include "runtime/buffer_checks.hpp"

#include <algorithm>
#include <cmath>

#include "tt/check.hpp"
#include "tt/element.hpp"

namespace ttfuse {

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto a_begin = reinterpret_cast<uintptr_t>(a);
  const auto b_begin = reinterpret_cast<uintptr_t>(b);
  return a_begin < b_begin + b_bytes && b_begin < a_begin + a_bytes;
}

void check_buffer(std::string_view name, const void* pointer, size_t alignment) {
  require(pointer != nullptr, "{} is a null pointer", name);
  require(reinterpret_cast<uintptr_t>(pointer) % alignment == 0, "{} is at {}, expected a multiple of {} bytes", name,
          pointer, alignment);
}

void check_x(const Shape& shape, DType dtype, const void* x, int64_t x_stride) {
  check_buffer("x", x, size_of(dtype));
  require(x_stride >= shape.in_features(), "x has a row stride of {}, expected at least its {} columns", x_stride,
          shape.in_features());
}

void check_ranks(RankSource source, const int32_t* device_ranks) {
  if (source == RankSource::host) {
    require(device_ranks == nullptr, "device_ranks is set, but rank_source is host");
  } else {
    check_buffer("device_ranks", device_ranks, sizeof(int32_t));
  }
}

void check_workspace(const void* workspace, size_t bytes, size_t needed_bytes) {
  require(bytes >= needed_bytes, "the workspace has {} bytes, but the plan needs {}", bytes, needed_bytes);
  if (needed_bytes > 0) check_buffer("workspace", workspace, kWorkspaceAlignment);
}

void check_weights(const Weights& weights, const Shape& shape, DType dtype, Device device) {
  require(std::ranges::equal(weights.cores, shape.cores(), {}, &CoreView::shape),
          "the cores do not have the shapes that the engine was made for");
  if (weights.dtype != dtype || weights.device != device) {
    fail(ErrorKind::invalid_argument, "the cores are {} on {}, expected {} on {}", to_string(weights.dtype),
         to_string(weights.device), to_string(dtype), to_string(device));
  }
}

void check_buffers(const Shape& shape, DType dtype, const Plan& plan, const Call& call) {
  const size_t element = size_of(dtype);
  check_x(shape, dtype, call.x, call.x_stride);
  check_buffer("y", call.y, element);
  const size_t y_bytes = call.tokens * shape.out_features() * element;
  const size_t x_values = (call.tokens - 1) * call.x_stride + shape.in_features();
  require(!overlap(call.x, x_values * (call.quantized_x != nullptr ? 1 : element), call.y, y_bytes),
          "y overlaps x, expected separate buffers");
  if (call.residual != nullptr && call.residual != call.y) {
    check_buffer("residual", call.residual, element);
    require(!overlap(call.residual, y_bytes, call.y, y_bytes),
            "residual overlaps y, expected y itself or a separate buffer");
  }
  check_ranks(call.rank_source, call.device_ranks);
  check_workspace(call.workspace, call.workspace_bytes, plan.workspace_bytes);
}

void check_finite(const Weights& host) {
  for (size_t k = 0; k < host.cores.size(); ++k) {
    std::vector<float> values(host.cores[k].shape.elements());
    copy_core(host.cores[k], host.dtype, values.data(), DType::f32);
    require(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
            "core {} holds NaN or infinity, expected finite weights for 8-bit compute", k);
  }
}

}  // namespace ttfuse
