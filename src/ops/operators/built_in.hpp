#pragma once

#include "ttfuse/ops/operator.hpp"

namespace ttfuse::ops {

Definition define_tt_linear();
Definition define_add_scalar();
Definition define_add_scalar_in_place();
Definition define_nonzero();
Definition define_circular_pad();

}  // namespace ttfuse::ops
