#pragma once

#include "ttfuse/safetensors.hpp"

namespace ttfuse {

inline constexpr std::string_view kMetadataKey = "__metadata__";

/// All of a file that comes before the data. It needs only the tensors' dtypes and shapes, so data can be streamed.
std::string safetensors_header(const Tensors& tensors, const Metadata& metadata = {});

}  // namespace ttfuse
