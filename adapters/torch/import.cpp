#include "ttfuse/import.hpp"

#include <torch/csrc/stable/library.h>

#include "checkpoint.hpp"

namespace ttfuse::pytorch {
namespace {

Reply import_tensors(const std::vector<Tensor>& tensors, const std::string& request_text) {
  const Json request = Json::parse(request_text);
  ImportOptions options{.source = request.at("source"), .skip = request.at("skip")};
  for (const Json& setting : request.at("settings")) {
    options.settings.push_back({setting.at(0), setting.at(1), setting.at(2)});
  }
  const ImportedCheckpoint imported = import_checkpoint(checkpoint_of(request, tensors), options);

  Json reply;
  for (const ImportedLayer& layer : imported.layers) reply["scales"][layer.name] = layer.scale;
  return reply_with(imported.converted, imported.unchanged, reply, tensors.front());
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def("import_tensors(Tensor[] tensors, str request) -> (Tensor[], str)");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CPU, library) { library.impl("import_tensors", TORCH_BOX(&import_tensors)); }

}  // namespace ttfuse::pytorch
