// Shape functions for fake tensors. python/ttfuse/_kit.py is the other side of this JSON.
#pragma once

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::pytorch {

/// Each size that is not known becomes the next symbol.
ops::Descriptions parse_descriptions(const std::string& json);
std::string json_of(const ops::Descriptions& outputs);

}  // namespace ttfuse::pytorch
