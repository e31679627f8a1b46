// The steps of a call, for adapters. `inputs` end with the last one that is connected.
#pragma once

#include "ttfuse/ops/operator.hpp"

namespace ttfuse::ops {

/// The first combination that starts with `inputs`, or null.
const Combination* find_combination(const Definition& definition, std::span<const Format> inputs);
const Combination* find_combination(const Definition& definition, const Descriptions& inputs);

/// Throws, with what is allowed, unless the operator takes these inputs.
std::span<const Format> output_formats(const Definition& definition, std::span<const Format> inputs);

std::vector<Format> formats_of(const Descriptions& tensors);

/// Runs the shape function, and checks both its sides against the definition.
Descriptions describe_outputs(const Definition& definition, const Operator& op, const Descriptions& inputs);

/// A task that still needs its memory. There are no symbols in the dimensions.
Task make_task(Device device, const Descriptions& inputs, const Descriptions& outputs);

/// The operator's methods of these names, with the device current.
void run(const Operator& op, const Task& task);
void finish_state(const Operator& op, Device device, void* state, Stream stream);

/// Runs an operator with an announced output on a GPU, and returns that count as soon as it is known.
int64_t run_until_announced(const Operator& op, Task& task);

/// The GPU that is current on this thread. Throws, with the cause, if there is none.
Device current_gpu();

}  // namespace ttfuse::ops
