// Checkpoints to and from python/ttfuse/_checkpoint.py. Names and options travel as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "tensors.hpp"
#include "ttfuse/safetensors.hpp"

namespace ttfuse::pytorch {

using Json = nlohmann::json;
/// Tensors, and the JSON that describes them.
using Reply = std::tuple<std::vector<Tensor>, std::string>;

/// `tensors` are packed and on the CPU. The request's "tensors" has the name and the dtype of each.
TensorFile checkpoint_of(const Json& request, const std::vector<Tensor>& tensors);

/// Returns the bytes of each converted tensor, and adds the names to `reply`. `neighbour` is on the CPU.
Reply reply_with(const Tensors& converted, const Tensors& unchanged, Json reply, const Tensor& neighbour);

}  // namespace ttfuse::pytorch
