#pragma once

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::ops::on_cpu {

/// Sets a bit for each of `count` values that is not zero, up to the end of a word. Returns how many there are.
int64_t mark_nonzero(Type type, const void* values, int64_t count, uint64_t* words);

}  // namespace ttfuse::ops::on_cpu
