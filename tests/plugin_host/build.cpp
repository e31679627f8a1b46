#include "expressions.hpp"

namespace ttfuse::host {
namespace {

using namespace nvinfer1;

/// The first call is the profile's optimum.
DynamicPluginTensorDesc profile_of(const DimsExprs& shape, DataType type) {
  const Dims blank{shape.nbDims, {}};
  DynamicPluginTensorDesc tensor{{blank, type, TensorFormat::kLINEAR, 1}, blank, blank, blank};
  for (int axis = 0; axis < shape.nbDims; ++axis) {
    const std::vector<int64_t>& sizes = held(*shape.d[axis]).values;
    tensor.desc.dims.d[axis] = shape.d[axis]->isConstant() ? sizes[0] : -1;
    tensor.min.d[axis] = std::ranges::min(sizes);
    tensor.max.d[axis] = std::ranges::max(sizes);
    tensor.opt.d[axis] = sizes[0];
  }
  return tensor;
}

/// Every combination that the plugin accepts, as a DataType and a TensorFormat for each tensor.
void list_formats(IPluginV3OneBuild& plugin, std::vector<DynamicPluginTensorDesc> tensors, int inputs, int position,
                  Json& found) {
  const int count = static_cast<int>(tensors.size());
  if (position == count) {
    Json& combination = found.emplace_back();
    for (const auto& tensor : tensors) combination.push_back({tensor_dtype_of(tensor.desc.type), tensor.desc.format});
    return;
  }
  for (int type = 0; type <= static_cast<int>(DataType::kINT4); ++type) {
    for (int format = 0; format <= static_cast<int>(TensorFormat::kDHWC); ++format) {
      tensors[position].desc.type = static_cast<DataType>(type);
      tensors[position].desc.format = static_cast<TensorFormat>(format);
      if (plugin.supportsFormatCombination(position, tensors.data(), inputs, count - inputs))
        list_formats(plugin, tensors, inputs, position + 1, found);
    }
  }
}

DimsExprs shape_of_input(const std::vector<std::vector<Tensor>>& calls, size_t input, ExpressionBuilder& builder) {
  DimsExprs shape{static_cast<int32_t>(calls[0][input].shape.size()), {}};
  for (int axis = 0; axis < shape.nbDims; ++axis) {
    std::vector<int64_t> sizes(calls.size());
    std::ranges::transform(calls, sizes.begin(), [&](const auto& call) { return call.at(input).shape.at(axis); });
    shape.d[axis] = builder.input(sizes);
  }
  return shape;
}

Json describe_output(const DimsExprs& shape, DataType type, int32_t aliased_input, size_t calls) {
  std::vector<std::vector<int64_t>> shapes(calls);
  std::vector<int32_t> size_tensors;
  for (const IDimensionExpr* size : std::span(shape.d, shape.nbDims)) {
    for (size_t call = 0; call < calls; ++call) shapes[call].push_back(held(*size).values[call]);
    size_tensors.push_back(held(*size).size_tensor);
  }
  return {
      {"dtype", tensor_dtype_of(type)}, {"shapes", shapes}, {"size_tensors", size_tensors}, {"alias", aliased_input}};
}

}  // namespace

Json build(IPluginCreatorV3One& creator, const Path& folder, const Json& request) {
  // The builder works on a clone, which must outlive its original.
  const Plugin plugin(create(creator, folder / "fields", TensorRTPhase::kBUILD)->clone());
  require(plugin != nullptr, "clone failed");
  auto& builder = capability<IPluginV3OneBuildV2>(*plugin, PluginCapabilityType::kBUILD);
  const auto calls = read_calls(folder / "inputs");
  const int inputs = static_cast<int>(calls.at(0).size());
  const int outputs = builder.getNbOutputs();

  ExpressionBuilder expressions(calls.size());
  std::vector<DataType> types(inputs + outputs);
  std::vector<DimsExprs> shapes(inputs + outputs);
  for (int i = 0; i < inputs; ++i) {
    types[i] = data_type_of(calls[0][i].dtype);
    shapes[i] = shape_of_input(calls, i, expressions);
  }
  check(builder.getOutputDataTypes(&types[inputs], outputs, types.data(), inputs), "getOutputDataTypes");
  check(builder.getOutputShapes(shapes.data(), inputs, nullptr, 0, &shapes[inputs], outputs, expressions),
        "getOutputShapes");

  Json engine{{"timing_id", builder.getTimingCacheID()}, {"formats", Json::array()}};
  std::vector<DynamicPluginTensorDesc> tensors(shapes.size());
  std::ranges::transform(shapes, types, tensors.begin(), profile_of);
  list_formats(builder, tensors, inputs, 0, engine["formats"]);
  for (int i = 0; i < inputs + outputs; ++i) {
    tensors[i].desc.format = request.at("format");
    require(builder.supportsFormatCombination(i, tensors.data(), inputs, outputs), "tensor {}'s format is refused", i);
  }
  check(builder.configurePlugin(tensors.data(), inputs, &tensors[inputs], outputs), "configurePlugin");
  engine["workspace_bytes"] = builder.getWorkspaceSize(tensors.data(), inputs, &tensors[inputs], outputs);
  std::vector<int32_t> tactics(builder.getNbTactics());
  check(builder.getValidTactics(tactics.data(), static_cast<int32_t>(tactics.size())), "getValidTactics");
  engine["tactics"] = tactics;
  for (int i = 0; i < outputs; ++i) {
    engine["outputs"].push_back(
        describe_output(shapes[inputs + i], types[inputs + i], builder.getAliasedInput(i), calls.size()));
  }
  save(*plugin, folder / "saved");
  return engine;
}

}  // namespace ttfuse::host
