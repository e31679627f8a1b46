#include "io/import/adapter_config.hpp"
#include "io/import/steps.hpp"
#include "tt/check.hpp"

namespace ttfuse::importing {
namespace {

Array take_matrix(Draft& layer, const std::string& part) {
  Array matrix = layer.take_weights(part);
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
  for (const std::string part : {"lokr_w1", "lokr_w2"}) {
    const bool is_pair = layer.find(part + "_a") != nullptr || layer.find(part + "_b") != nullptr;
    Array factor = take_matrix(layer, is_pair ? part + "_a" : part);
    if (is_pair) {
      const Array second = take_matrix(layer, part + "_b");
      if (inner_rank == 0) inner_rank = factor.shape[1];
      require(factor.shape[1] == inner_rank && second.shape[0] == inner_rank,
              "the pair {} has shapes {} and {}, expected the inner rank {} in both", layer.label(part), factor.shape,
              second.shape, inner_rank);
      factor = contracted(factor, second);
    }
    layer.cores.push_back({{1, factor.shape[0], factor.shape[1], 1}, std::move(factor.values)});
  }
  return inner_rank;
}

}  // namespace

void take_lycoris_lokr(Draft& layer) {
  const int64_t inner_rank = take_factors(layer);
  std::optional<double> alpha;
  if (layer.find("alpha") != nullptr) {
    const Array stored = layer.take("alpha").first;
    require(stored.values.size() == 1, "tensor {} has shape {}, expected one number", layer.label("alpha"),
            stored.shape);
    alpha = stored.values[0];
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
    settings.set_adapter_config(read_adapter_config(layer.path, layer.name));
  }
  settings.need({"alpha", "r"});
  const int64_t rank = settings.size("r");
  require(inner_rank == 0 || inner_rank == rank, "--r is {}, but the factors have the inner rank {}", rank, inner_rank);
  layer.scale = settings.number("alpha") / rank;
}

}  // namespace ttfuse::importing
