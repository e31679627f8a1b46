#pragma once

#include <cstdint>
#include <span>

#include "ttfuse/shape.hpp"

namespace ttfuse {

/// The default shape of a layer of any widths, which are never padded. Checkpoints depend on the answer, so it is the
/// same on every machine and in every release, and the modes do not depend on `max_rank`.
///
/// With no modes given there are two cores. With one side's given, the other is split into as many balanced modes.
/// Each bond is `max_rank`, or less where the modes on one side of it cannot use that many.
Shape choose_shape(int64_t in_features, int64_t out_features, int64_t max_rank, std::span<const int64_t> in_modes = {},
                   std::span<const int64_t> out_modes = {});

}  // namespace ttfuse
