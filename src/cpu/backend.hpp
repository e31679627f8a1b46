#pragma once

#include "plan/backend.hpp"

namespace ttfuse::cpu {

const Backend& backend();

}  // namespace ttfuse::cpu
