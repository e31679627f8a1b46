#pragma once

#include "plan/backend.hpp"

namespace ttfuse::cuda {

int device_count();

/// Throws, with the cause, if there is no such GPU.
const Backend& backend(int index);

}  // namespace ttfuse::cuda
