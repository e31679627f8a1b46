// Where each element of a circularly padded tensor comes from. A negative pad crops, before anything is repeated.
#pragma once

#include <span>

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::ops {

/// TensorRT's limit on dimensions.
inline constexpr size_t kMaxAxes = 8;

/// False if cropping is known to take more than there is, or to leave nothing for a pad to repeat.
bool can_pad(const Dim& size, int64_t before, int64_t after);

struct Padding {
  /// Index i of `size` reads index (i + shift) % period, and those lie `stride` elements apart.
  struct Axis {
    int64_t size, period, shift, stride;
  };

  Axis axes[kMaxAxes + 1]{};  ///< Innermost first. One without padding is merged into the next, for longer rows.
  int axis_count = 1;
  int64_t origin = 0;  ///< The first element of x that survives cropping.

  /// The result has elements.
  Padding(std::span<const int64_t> x_shape, std::span<const int64_t> pads);
};

}  // namespace ttfuse::ops
