// TensorRT's types, formats and fields in the kit's terms, and back.
#pragma once

#include <NvInferRuntime.h>

#include "ttfuse/ops/fields.hpp"

namespace ttfuse::tensorrt {

/// Absent for a type that the kit does not have.
std::optional<ops::Type> type_of(nvinfer1::DataType type);
nvinfer1::DataType data_type_of(ops::Type type);

/// Absent unless the tensor is packed in one of the kit's layouts.
std::optional<ops::Format> format_of(const nvinfer1::PluginTensorDesc& tensor);

/// The tensor's format at `dims`. Throws if it has none.
ops::Description describe(const nvinfer1::PluginTensorDesc& tensor, const nvinfer1::Dims& dims);

std::vector<ops::Field> fields_of(const nvinfer1::PluginFieldCollection* collection);

/// Borrows the fields' names and values.
class FieldCollection {
 public:
  explicit FieldCollection(std::span<const ops::Field> fields);
  FieldCollection(const FieldCollection&) = delete;
  FieldCollection& operator=(const FieldCollection&) = delete;

  [[nodiscard]] const nvinfer1::PluginFieldCollection* get() const { return &collection_; }

 private:
  std::vector<nvinfer1::PluginField> fields_;
  nvinfer1::PluginFieldCollection collection_;
};

}  // namespace ttfuse::tensorrt
