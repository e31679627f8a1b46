// One call of a layer, from PyTorch's tensors to the engine.
#pragma once

#include "engines.hpp"
#include "tensors.hpp"

namespace ttfuse::pytorch {

using OptionalTensor = std::optional<Tensor>;
using Rank = std::optional<int64_t>;

struct Inputs {
  const Tensor& x;
  const OptionalTensor& residual;
  const OptionalTensor& device_ranks;
  Rank rank = {};
  int64_t activation = 0;
  int64_t tactic = kBestTactic;
};

/// One value serves the whole call, and more are one for each token.
RankSource rank_source_of(const OptionalTensor& device_ranks);

/// That of x, with the layer's outputs last.
Integers result_shape(const Tensor& x, const LayerSpec& layer);

/// Throws unless the inputs suit a layer whose weights are on the device of `neighbour`. Returns the tokens.
int64_t check_inputs(const Inputs& inputs, const LayerSpec& layer, const Tensor& neighbour);

/// Runs on the packs in `resident`.
Tensor run_packed(const Runner& runner, const Tensor& resident, const Inputs& inputs);

/// Merges `weights` afresh. They are on the device of `neighbour`, and `borrower` is their runner without packs.
Tensor run_borrowed(const Runner& borrower, const Weights& weights, const Tensor& neighbour, const Inputs& inputs);

}  // namespace ttfuse::pytorch
