#pragma once

#include "cpu/kernels.hpp"
#include "cpu/team.hpp"
#include "plan/matrix.hpp"

namespace ttfuse::cpu {

/// This member's share of the product. Uses 510 KiB of stack.
void multiply(const Kernels& kernels, const Team& team, const Product& product);

}  // namespace ttfuse::cpu
