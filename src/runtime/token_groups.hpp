// Ranks in memory on the CPU, where the host can read them: tokens of one rank run together as an ordinary call.
#pragma once

#include <functional>

#include "ttfuse/engine.hpp"

namespace ttfuse {

/// The workspace that lets tokens of one rank be gathered from anywhere in x. Without it, only neighbours run together.
size_t gathering_bytes(const Shape& shape, DType dtype, int64_t tokens);

/// Calls `run` with host-side ranks, and writes NaN for the tokens whose rank is not allowed. Does not allocate.
void run_token_groups(const LayerSpec& spec, DType dtype, const Call& call,
                      const std::function<void(const Call&)>& run);

}  // namespace ttfuse
