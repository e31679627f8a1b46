#pragma once

#include "plan/backend.hpp"

namespace ttfuse::cpu {

/// On the best instruction set that this CPU has, or the one that TTFUSE_CPU_TARGET names.
const Backend& backend();

}  // namespace ttfuse::cpu
