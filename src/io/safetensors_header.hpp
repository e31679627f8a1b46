#pragma once

#include "ttfuse/safetensors.hpp"

namespace ttfuse {

inline constexpr std::string_view kMetadataKey = "__metadata__";

/// All of a file that comes before the data. It needs only the tensors' dtypes and shapes, so data can be streamed.
std::string safetensors_header(const Tensors& tensors, const Metadata& metadata = {});

/// The order in which their data must follow that header.
std::vector<const Tensor*> in_data_order(const Tensors& tensors);

}  // namespace ttfuse
