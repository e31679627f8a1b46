// A layer's short schemas, which operators.cpp lists, as calls of the kit's TT operator.
#pragma once

#include <string>
#include <tuple>

#include "engines.hpp"
#include "tensors.hpp"

namespace ttfuse::pytorch {

using Cores = std::vector<Tensor>;
using Rank = std::optional<int64_t>;

struct Inputs {
  Inputs(Tensor x, OptionalTensor residual, OptionalTensor device_ranks, Rank rank = {}, int64_t activation = 0,
         int64_t tactic = kBestTactic)
      : tensors{std::move(x), std::move(device_ranks), std::move(residual)},
        rank(rank),
        activation(activation),
        tactic(tactic) {}

  [[nodiscard]] const Tensor& x() const { return *tensors[ops::kX]; }

  std::array<OptionalTensor, 3> tensors;  ///< In the operator's order.
  Rank rank;
  int64_t activation, tactic;
};

RankSource rank_source_of(const OptionalTensor& device_ranks);
Integers result_shape(const Tensor& x, const LayerSpec& layer);
/// Throws unless the inputs suit a layer whose weights are on the device of `neighbour`. Returns the tokens.
int64_t check_inputs(const Inputs& inputs, const LayerSpec& layer, const Tensor& neighbour);

/// Throws unless these form a layer, on any device. Reads no values.
LayerSpec layer_of(const Cores& cores, const OptionalTensor& bias, const Integers& ranks);
/// Views of the cores of `layer`, without a bias.
Weights borrowed(const Cores& cores, const LayerSpec& layer);

/// `layer_of` as integers.
Spec spec_of(const Cores& cores, const OptionalTensor& bias, const Integers& ranks, bool device_ranks,
             std::optional<int64_t> max_resident_bytes, std::optional<int64_t> max_workspace_bytes,
             std::optional<int64_t> compute);

/// Throws what `linear` would for these tensors, on any device. Reads no values.
void check_call(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const OptionalTensor& residual,
                const OptionalTensor& device_ranks);

/// Merges the cores afresh.
Tensor linear(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const Integers& ranks, Rank rank,
              int64_t activation, const OptionalTensor& residual, const OptionalTensor& device_ranks);

/// The bytes that a frozen layer needs on the device of `neighbour`, and the id of the engine that lays them out.
std::tuple<int64_t, int64_t> resident_layout(const Tensor& neighbour, const Spec& spec);

/// Fills the packs from the cores at the start of `resident`.
void pack(const Tensor& resident, const Spec& spec);

/// Reads the packs if this process's engine wrote them, and otherwise merges the cores afresh.
Tensor frozen_linear(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                     int64_t activation, const OptionalTensor& residual, const OptionalTensor& device_ranks);

/// The same with a tactic chosen by its number.
Tensor frozen_tactic(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, int64_t tactic,
                     Rank rank, const OptionalTensor& device_ranks);

/// The same for a quantised x. `dtype` is the layer's.
Tensor frozen_linear_of_codes(const Tensor& codes, const OptionalTensor& block_scales, const Tensor& scale,
                              const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                              int64_t activation, ScalarType dtype);

/// The plan that `frozen_linear` runs, or with `tactics` those that `frozen_tactic` does.
std::vector<std::string> frozen_plans(const Tensor& resident, const Spec& spec, int64_t engine_id, bool tactics,
                                      int64_t tokens, Rank rank, const OptionalTensor& device_ranks);

}  // namespace ttfuse::pytorch
