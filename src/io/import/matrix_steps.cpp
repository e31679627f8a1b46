#include "io/import/steps.hpp"
#include "tt/check.hpp"

namespace ttfuse::importing {

void swap_modes(Draft& layer) {
  for (Tensor& core : layer.cores) core = permuted(core, {0, 2, 1, 3});
}

void unfold_matrices(Draft& layer) {
  layer.settings.need({"in_modes", "out_modes"});
  const std::vector<int64_t> in_modes = layer.settings.sizes("in_modes"), out_modes = layer.settings.sizes("out_modes");
  const size_t count = layer.cores.size();
  require(in_modes.size() == count && out_modes.size() == count,
          "--in-modes is {} and --out-modes is {}, expected {} modes each, one for each core", in_modes, out_modes,
          count);
  int64_t bond = 1;
  for (size_t k = 0; k < count; ++k) {
    Tensor& core = layer.cores[k];
    const int64_t next_bond = k + 1 == count ? 1 : core.shape[1] / in_modes[k];
    require(core.shape == std::vector{bond * out_modes[k], next_bond * in_modes[k]},
            "core {} has shape {}, which does not fit --in-modes {} and --out-modes {}", k, core.shape, in_modes,
            out_modes);
    core.shape = {bond, out_modes[k], next_bond, in_modes[k]};
    core = permuted(core, {0, 1, 3, 2});
    bond = next_bond;
  }
}

void take_bias(Draft& layer) {
  if (layer.find("bias") == nullptr) return;
  const Shape shape = layer.shape();
  const std::vector flat{shape.out_features()};
  Tensor bias = layer.take_weights("bias");
  require(bias.shape == flat || bias.shape == shape.out_modes(), "tensor {} has shape {}, expected {} for the modes {}",
          layer.label("bias"), bias.shape, flat, to_string(shape));
  layer.bias = reshaped(std::move(bias), flat);
}

}  // namespace ttfuse::importing
