// What the kit itself does on a GPU.
#pragma once

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::ops::on_gpu {

/// Makes that GPU current during `work`.
void with_current(int index, const std::function<void()>& work);
/// Within the task's device, on its stream.
void copy(const Task& task, const void* from, void* to, size_t bytes);

}  // namespace ttfuse::ops::on_gpu
