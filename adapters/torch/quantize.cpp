#include "ttfuse/quantize.hpp"

#include <torch/csrc/stable/library.h>

#include "checkpoint.hpp"

namespace ttfuse::pytorch {
namespace {

TensorFile named_checkpoint(const Json& request, const std::vector<Tensor>& tensors) {
  TensorFile file = checkpoint_of(request, tensors);
  if (file.path.empty()) file.path = "state_dict";  // Messages start with it.
  return file;
}

Reply quantize_tensors(const std::vector<Tensor>& tensors, const std::string& request_text) {
  const Json request = Json::parse(request_text);
  std::optional<std::string> name;
  if (!request.at("layer").is_null()) name = request.at("layer");
  const auto [converted, unchanged, layers] = quantize_checkpoint(
      named_checkpoint(request, tensors), format_named(request.at("format").get<std::string>()), name);
  Json reply;
  for (const QuantizedLayer& layer : layers) {
    for (const auto [rank, error] : layer.errors) reply["errors"][layer.name].push_back({rank, error});
  }
  return reply_with(converted, unchanged, reply, tensors.front());
}

Reply dequantize_tensors(const std::vector<Tensor>& tensors, const std::string& request_text) {
  const TensorFile file = named_checkpoint(Json::parse(request_text), tensors);
  Tensors converted;
  Tensors unchanged = file.tensors;
  for (const StoredLayer& layer : list_layers(file)) {
    if (!layer.format) continue;
    converted.merge(layer_tensors(load_layer(file, layer).weights(), layer.name));
    for (const std::string& name : layer.tensor_names) unchanged.erase(name);
  }
  return reply_with(converted, unchanged, {}, tensors.front());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def("quantize_tensors(Tensor[] tensors, str request) -> (Tensor[], str)");
  library.def("dequantize_tensors(Tensor[] tensors, str request) -> (Tensor[], str)");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) {
  library.impl("quantize_tensors", TORCH_BOX(&quantize_tensors));
  library.impl("dequantize_tensors", TORCH_BOX(&dequantize_tensors));
}

}  // namespace ttfuse::pytorch
