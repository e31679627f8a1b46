#include "ops/operators/padding.hpp"

namespace ttfuse::ops {

bool can_pad(const Dim& size, int64_t before, int64_t after) {
  const Dim kept = size + min(before, 0) + min(after, 0);
  return may_hold(less(before > 0 || after > 0 ? 0 : -1, kept));
}

Padding::Padding(std::span<const int64_t> x_shape, std::span<const int64_t> pads) {
  axes[0] = {1, 1, 0, 1};
  bool last_is_whole = true;
  int64_t stride = 1;
  for (size_t back = 0; back < x_shape.size(); ++back) {
    const int64_t size = x_shape[x_shape.size() - 1 - back];
    const int64_t before = 2 * back < pads.size() ? pads[2 * back] : 0;
    const int64_t after = 2 * back < pads.size() ? pads[2 * back + 1] : 0;
    const int64_t period = size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    const int64_t shift = (period - std::max<int64_t>(before, 0) % period) % period;
    if (!last_is_whole) axes[axis_count++] = {1, 1, 0, stride};
    Axis& axis = axes[axis_count - 1];
    axis = {(size + before + after) * axis.size, period * axis.size, shift * axis.size, axis.stride};
    origin += std::max<int64_t>(-before, 0) * stride;
    stride *= size;
    last_is_whole = before == 0 && after == 0;
  }
}

}  // namespace ttfuse::ops
