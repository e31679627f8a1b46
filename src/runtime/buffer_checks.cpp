#include "runtime/buffer_checks.hpp"

#include "tt/check.hpp"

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

void check_buffers(const Shape& shape, DType dtype, const Plan& plan, const Call& call) {
  const size_t element = size_of(dtype);
  check_buffer("x", call.x, element);
  check_buffer("y", call.y, element);
  require(call.x_stride >= shape.in_features(), "x has a row stride of {}, expected at least its {} columns",
          call.x_stride, shape.in_features());
  const size_t y_bytes = call.tokens * shape.out_features() * element;
  require(!overlap(call.x, ((call.tokens - 1) * call.x_stride + shape.in_features()) * element, call.y, y_bytes),
          "y overlaps x, expected separate buffers");
  if (call.residual != nullptr && call.residual != call.y) {
    check_buffer("residual", call.residual, element);
    require(!overlap(call.residual, y_bytes, call.y, y_bytes),
            "residual overlaps y, expected y itself or a separate buffer");
  }
  if (call.rank_source == RankSource::host) {
    require(call.device_ranks == nullptr, "device_ranks is set, but rank_source is host");
  } else {
    check_buffer("device_ranks", call.device_ranks, sizeof(int32_t));
  }
  require(call.workspace_bytes >= plan.workspace_bytes, "the workspace has {} bytes, but the plan needs {}",
          call.workspace_bytes, plan.workspace_bytes);
  if (plan.workspace_bytes > 0) check_buffer("workspace", call.workspace, kWorkspaceAlignment);
}

}  // namespace ttfuse
