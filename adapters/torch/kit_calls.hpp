// The kernels behind each Entry. Each leaves its results at the start of `stack`.
#pragma once

#include "kit_arguments.hpp"

namespace ttfuse::pytorch {

void run_operator(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack);
void prepare_state(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack);
void list_tactics(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack);
void trace_outputs(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack);

}  // namespace ttfuse::pytorch
