#pragma once

#include "ttfuse/compress.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse::compress {

/// Every matrix NAME.weight of a model whose tensors are mapped. Those that must stay as they are have a reason.
std::vector<CompressedLayer> find_matrices(const TensorFile& model, const CompressOptions& options);

}  // namespace ttfuse::compress
