#include "ttfuse/import.hpp"

#include <torch/csrc/stable/library.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "tensors.hpp"

namespace ttfuse::pytorch {
namespace {

using Json = nlohmann::json;

/// `tensors` are packed and on the CPU. The request's "tensors" has the name and the dtype of each.
TensorFile checkpoint_of(const Json& request, const std::vector<Tensor>& tensors) {
  TensorFile file{request.at("path").get<std::string>(), {}, request.at("metadata")};
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const Json& entry = request.at("tensors").at(i);
    const auto shape = shape_of(tensor);
    const std::span bytes(static_cast<const std::byte*>(tensor.data_ptr()), tensor.numel() * tensor.element_size());
    file.tensors.emplace(entry.at(0), ttfuse::Tensor{entry.at(1), {shape.begin(), shape.end()}, bytes});
  }
  return file;
}

/// Names and options travel as JSON. Returns the bytes of each converted tensor, and the reply that describes them.
std::tuple<std::vector<Tensor>, std::string> import_tensors(const std::vector<Tensor>& tensors,
                                                            const std::string& request_text) {
  const Json request = Json::parse(request_text);
  ImportOptions options{.source = request.at("source"), .skip = request.at("skip")};
  for (const Json& setting : request.at("settings")) {
    options.settings.push_back({setting.at(0), setting.at(1), setting.at(2)});
  }
  const ImportedCheckpoint imported = import_checkpoint(checkpoint_of(request, tensors), options);

  std::vector<Tensor> converted;
  Json reply{{"unchanged", Json::array()}};
  for (const auto& [name, tensor] : imported.converted) {
    const Tensor& bytes =
        converted.emplace_back(allocate(std::array{std::ssize(tensor.bytes)}, ScalarType::Byte, tensors.front()));
    std::memcpy(bytes.data_ptr(), tensor.bytes.data(), tensor.bytes.size());
    reply["converted"].push_back({name, tensor.dtype, tensor.shape});
  }
  for (const auto& [name, tensor] : imported.unchanged) reply["unchanged"].push_back(name);
  for (const ImportedLayer& layer : imported.layers) reply["scales"][layer.name] = layer.scale;
  return {converted, reply.dump()};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def("import_tensors(Tensor[] tensors, str request) -> (Tensor[], str)");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) { library.impl("import_tensors", TORCH_BOX(&import_tensors)); }

}  // namespace ttfuse::pytorch
