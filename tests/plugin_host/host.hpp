// Plays TensorRT's part towards a plugin library, through its entry points and public interfaces alone.
// benchmarks/plugin_host.py writes the folder that it works in, and reads the results.
#pragma once

#include <NvInferRuntime.h>

#include <nlohmann/json.hpp>

#include "tt/check.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse::host {

using Json = nlohmann::json;
using Path = std::filesystem::path;
using Plugin = std::unique_ptr<nvinfer1::IPluginV3>;

std::span<nvinfer1::IPluginCreatorInterface* const> load_creators(const std::string& library, bool on_cpu);

/// From the tensors of a file. U8 stands for text.
Plugin create(nvinfer1::IPluginCreatorV3One& creator, const Path& fields, nvinfer1::TensorRTPhase phase);
void save(nvinfer1::IPluginV3& plugin, const Path& fields);

nvinfer1::DataType data_type_of(std::string_view tensor_dtype);
std::string tensor_dtype_of(nvinfer1::DataType type);
nvinfer1::Dims dims_of(std::span<const int64_t> shape);

template <class Interface>
Interface& capability(nvinfer1::IPluginV3& plugin, nvinfer1::PluginCapabilityType type) {
  return *static_cast<Interface*>(plugin.getCapabilityInterface(type));
}

inline void check(int32_t status, std::string_view method) { require(status == 0, "{} failed", method); }

/// The inputs of each call, which a file holds as CALL.INPUT.
std::vector<std::vector<Tensor>> read_calls(const Path& file);

/// The builder's steps. The result is what an engine would keep, and more.
Json build(nvinfer1::IPluginCreatorV3One& creator, const Path& folder, const Json& request);
/// The runtime's steps, from what `build` saved.
Json run(nvinfer1::IPluginCreatorV3One& creator, const Path& folder, const Json& request);

}  // namespace ttfuse::host
