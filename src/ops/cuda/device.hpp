// What the kit itself does on a GPU.
#pragma once

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::ops::on_gpu {

/// Makes that GPU current during `work`.
void with_current(int index, const std::function<void()>& work);
/// Within the task's device, on its stream.
void copy(const Task& task, const void* from, void* to, size_t bytes);

/// This thread's word of host memory that a GPU can write to, holding no count yet.
int64_t* blank_announcement();
/// The count that the task's run stores there.
int64_t await_announcement(const Task& task);

}  // namespace ttfuse::ops::on_gpu
