#include "translate.hpp"

#include <algorithm>
#include <array>

#include "tt/check.hpp"

namespace ttfuse::tensorrt {
namespace {

using nvinfer1::DataType;
using nvinfer1::PluginFieldType;
using nvinfer1::TensorFormat;

struct Spelling {
  ops::Type type;
  PluginFieldType field;
  std::optional<DataType> tensor = {};
};

constexpr std::array<Spelling, 8> kSpellings{{{ops::Type::f32, PluginFieldType::kFLOAT32, DataType::kFLOAT},
                                              {ops::Type::f16, PluginFieldType::kFLOAT16, DataType::kHALF},
                                              {ops::Type::bf16, PluginFieldType::kBF16, DataType::kBF16},
                                              {ops::Type::f64, PluginFieldType::kFLOAT64},
                                              {ops::Type::i8, PluginFieldType::kINT8, DataType::kINT8},
                                              {ops::Type::i32, PluginFieldType::kINT32, DataType::kINT32},
                                              {ops::Type::i64, PluginFieldType::kINT64, DataType::kINT64},
                                              {ops::Type::character, PluginFieldType::kCHAR}}};

const Spelling& spelling_of(ops::Type type) { return *std::ranges::find(kSpellings, type, &Spelling::type); }

}  // namespace

std::optional<ops::Type> type_of(DataType type) {
  const auto* found = std::ranges::find(kSpellings, std::optional(type), &Spelling::tensor);
  return found == kSpellings.end() ? std::nullopt : std::optional(found->type);
}

DataType data_type_of(ops::Type type) {
  if (const auto found = spelling_of(type).tensor) return *found;
  fail(ErrorKind::invalid_argument, "TensorRT has no tensors of {}", to_string(type));
}

std::optional<ops::Format> format_of(const nvinfer1::PluginTensorDesc& tensor) {
  const std::optional<ops::Type> type = type_of(tensor.type);
  if (!type) return std::nullopt;
  if (tensor.format == TensorFormat::kLINEAR) return ops::Format{*type};
  if (tensor.dims.nbDims < 3) return std::nullopt;
  // TensorRT's unpadded format is for FP32 only. The one for 16 bits pads the channels to a multiple of 8.
  const int64_t channels = tensor.dims.d[tensor.dims.nbDims - 3];
  const bool is_packed = tensor.format == TensorFormat::kHWC
                             ? type == ops::Type::f32
                             : tensor.format == TensorFormat::kHWC8 && size_of(*type) == 2 && channels % 8 == 0;
  return is_packed ? std::optional(ops::Format{*type, ops::Layout::channels_last}) : std::nullopt;
}

ops::Description describe(const nvinfer1::PluginTensorDesc& tensor, const nvinfer1::Dims& dims) {
  const std::optional<ops::Format> format = format_of(tensor);
  if (!format || dims.nbDims < 0 || dims.nbDims > nvinfer1::Dims::MAX_DIMS) {
    fail(ErrorKind::invalid_argument,
         "a tensor has DataType {}, TensorFormat {} and {} dimensions, which is not supported",
         static_cast<int>(tensor.type), static_cast<int>(tensor.format), dims.nbDims);
  }
  return {format->type, ops::Dims(dims.d, dims.d + dims.nbDims), format->layout};
}

std::vector<ops::Field> fields_of(const nvinfer1::PluginFieldCollection* collection) {
  if (collection == nullptr || collection->nbFields == 0) return {};
  require(collection->nbFields > 0 && collection->fields != nullptr, "the collection of {} fields has no array of them",
          collection->nbFields);
  std::vector<ops::Field> fields;
  for (const nvinfer1::PluginField& field : std::span(collection->fields, collection->nbFields)) {
    require(field.name != nullptr, "field {} has no name", fields.size());
    const auto* found = std::ranges::find(kSpellings, field.type, &Spelling::field);
    require(found != kSpellings.end(), "the field {:?} has PluginFieldType {}, expected numbers or text",
            std::string_view(field.name), static_cast<int>(field.type));
    fields.push_back({field.name, found->type, field.data, field.length});
  }
  return fields;
}

FieldCollection::FieldCollection(std::span<const ops::Field> fields) {
  for (const ops::Field& field : fields)
    fields_.emplace_back(field.name.data(), field.data, spelling_of(field.type).field,
                         static_cast<int32_t>(field.count));
  collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
}

}  // namespace ttfuse::tensorrt
