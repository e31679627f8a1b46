#include "io/import/steps.hpp"
#include "tt/check.hpp"

namespace ttfuse::importing {
namespace {

Tensor take_matrix(Draft& layer, const std::string& part) {
  Tensor matrix = layer.take_weights(part);
  require(matrix.shape.size() == 2, "tensor {} has shape {}, expected a matrix: leave a convolution out with --skip",
          layer.label(part), matrix.shape);
  return matrix;
}

/// Makes a core of each factor. Returns the inner rank of those that are stored as a pair, or 0 if both are whole.
int64_t take_factors(Draft& layer) {
  for (const char* part : {"lokr_t2", "dora_scale"}) {
    require(layer.find(part) == nullptr,
            "tensor {} has no place in a Kronecker product: leave the layer out with --skip", layer.label(part));
  }
  int64_t inner_rank = 0;
  std::vector<std::vector<Tensor>> factors;
  std::vector<CoreShape> shapes;
  for (const std::string part : {"lokr_w1", "lokr_w2"}) {
    const bool is_pair = layer.find(part + "_a") != nullptr || layer.find(part + "_b") != nullptr;
    std::vector<Tensor>& factor = factors.emplace_back(1, take_matrix(layer, is_pair ? part + "_a" : part));
    if (is_pair) {
      factor.push_back(take_matrix(layer, part + "_b"));
      if (inner_rank == 0) inner_rank = factor[0].shape[1];
      require(factor[0].shape[1] == inner_rank && factor[1].shape[0] == inner_rank,
              "the pair {} has shapes {} and {}, expected the inner rank {} in both", layer.label(part),
              factor[0].shape, factor[1].shape, inner_rank);
    }
    shapes.push_back({1, factor.front().shape[0], factor.back().shape[1], 1});
  }
  // Two thin matrices can have a huge product, so the limits are checked first.
  const Shape shape(shapes);
  for (size_t k = 0; k < factors.size(); ++k) {
    const Tensor matrix = factors[k].size() == 1 ? factors[k][0] : contracted(factors[k][0], factors[k][1]);
    layer.cores.push_back(reshaped(matrix, {1, shapes[k].out_mode, shapes[k].in_mode, 1}));
  }
  return inner_rank;
}

}  // namespace

void take_lycoris_lokr(Draft& layer) {
  const int64_t inner_rank = take_factors(layer);
  std::optional<double> alpha;
  if (layer.find("alpha") != nullptr) {
    const Tensor stored = layer.take("alpha");
    require(std::ranges::count(stored.shape, 1) == std::ssize(stored.shape),
            "tensor {} has shape {}, expected one number", layer.label("alpha"), stored.shape);
    alpha = values_of(stored)[0];
  }
  require(alpha || !layer.name.starts_with(kPeftPrefix),
          "its name is PEFT's, whose scale differs: try --from peft-lokr");
  if (inner_rank == 0) return;
  layer.scale = (alpha && !layer.settings.has_option("alpha") ? *alpha : layer.settings.number("alpha")) / inner_rank;
}

void take_peft_lokr(Draft& layer) {
  require(layer.find("alpha") == nullptr, "tensor {} is LyCORIS's, whose scale differs: try --from lokr",
          layer.label("alpha"));
  const int64_t inner_rank = take_factors(layer);
  Settings& settings = layer.settings;
  if (!settings.has("alpha") || !settings.has("r")) {
    settings.set_adapter_config(layer.adapter_config.values_for(layer.name));
  }
  settings.need({"alpha", "r"});
  const int64_t rank = settings.size("r");
  require(inner_rank == 0 || inner_rank == rank, "--r is {}, but the factors have the inner rank {}", rank, inner_rank);
  layer.scale = settings.number("alpha") / rank;
}

}  // namespace ttfuse::importing
