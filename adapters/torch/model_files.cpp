// Finds a model's files for python/ttfuse/_files.py.
#include "ttfuse/model_files.hpp"

#include <torch/csrc/stable/library.h>

#include "checkpoint.hpp"

namespace ttfuse::pytorch {
namespace {

/// The file that stands for the model, which is its index if it has one, and its shards. Their headers are checked.
std::string model_files(const std::string& path) {
  const ModelFiles model = read_model(path);
  Json reply{{"path", model.index.empty() ? model.shards.front().path : model.index}};
  for (const TensorFile& shard : model.shards) reply["shards"].push_back(shard.path);
  return reply.dump();
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) { library.def("model_files(str path) -> str"); }

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CompositeExplicitAutograd, library) {
  library.impl("model_files", TORCH_BOX(&model_files));
}

}  // namespace ttfuse::pytorch
