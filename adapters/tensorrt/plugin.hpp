#pragma once

#include <NvInferRuntime.h>

#include "ttfuse/ops/instance.hpp"

namespace ttfuse::tensorrt {

/// The caller deletes it. It runs on the GPU that is current when its shapes are set, unless `on_cpu`.
nvinfer1::IPluginV3* new_plugin(ops::Instance instance, bool on_cpu);

}  // namespace ttfuse::tensorrt
