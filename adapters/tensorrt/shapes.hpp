#pragma once

#include <NvInferRuntime.h>

#include "ttfuse/ops/instance.hpp"

namespace ttfuse::tensorrt {

/// Runs the shape function on TensorRT's expressions.
void derive_shapes(const ops::Instance& instance, std::span<const nvinfer1::DimsExprs> inputs,
                   std::span<nvinfer1::DimsExprs> outputs, nvinfer1::IExprBuilder& builder);

/// TensorRT asks for these without giving shapes, so they come from the operator's combinations.
void derive_types(const ops::Definition& definition, std::span<const nvinfer1::DataType> inputs,
                  std::span<nvinfer1::DataType> outputs);

}  // namespace ttfuse::tensorrt
