#pragma once

#include "plan/backend.hpp"

namespace ttfuse::cuda {

int device_count();

/// Throws, with the cause, if there is no such GPU.
const Backend& backend(int index);

/// Microseconds for each call(i, stream), for i below `calls`.
using CallTimer = std::function<double(int calls, const std::function<void(int, Stream)>& call)>;

/// A ColdTimer on that GPU.
CallTimer cold_timer(int index, void* input);

}  // namespace ttfuse::cuda
