#pragma once

#include "cpu/backend.hpp"
#include "cuda/backend.hpp"

namespace ttfuse {

inline const Backend& backend_of(Device device) {
  return device.is_cuda() ? cuda::backend(device.index) : cpu::backend();
}

}  // namespace ttfuse
