// Calls whose x is already quantised.
#pragma once

#include "ttfuse/engine.hpp"

namespace ttfuse {

/// The workspace that x's values take while `plan` runs. 0 if x is not quantised, or the plan's kernel reads its codes.
size_t decoded_bytes(const Plan& plan, const Call& call, DType dtype);

/// The call with its x set: to the codes, or else to their values, which this writes at the start of the workspace.
Call with_x_in_place(Call call, const Plan& plan, DType dtype, Device device);

}  // namespace ttfuse
