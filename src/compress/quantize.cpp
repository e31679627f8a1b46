#include "ttfuse/quantize.hpp"

#include <cmath>
#include <set>

#include "compress/distance.hpp"
#include "io/layer_keys.hpp"
#include "io/messages.hpp"
#include "io/quantized_cores.hpp"

namespace ttfuse {
namespace {

void check_finite(const Tensor& tensor, std::string_view key) {
  const auto dtype = tensor.float_dtype();
  if (!dtype) return;
  std::vector<float> values(tensor.bytes.size() / size_of(*dtype));
  convert(tensor.bytes.data(), *dtype, values.data(), DType::f32, std::ssize(values));
  const auto found = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
  if (found == values.end()) return;
  fail(ErrorKind::invalid_argument, "tensor {} holds {} at element {}, expected weights that are finite in float32",
       quote(key), std::isnan(*found) ? "NaN" : "an infinite value", found - values.begin());
}

std::vector<int64_t> ranks_to_report(const LayerSpec& spec) {
  std::set<int64_t> ranks;
  for (const int64_t rank : spec.ranks) ranks.insert(spec.shape.active_rank(rank));
  if (ranks.empty()) {
    for (int64_t rank = 1; rank < spec.shape.full_rank(); rank *= 2) ranks.insert(rank);
    ranks.insert(spec.shape.full_rank());
  }
  return {ranks.begin(), ranks.end()};
}

/// Moves the layer's cores from the result's unchanged tensors to its converted ones.
void quantize_layer(const TensorFile& checkpoint, const StoredLayer& layer, Format format,
                    QuantizedCheckpoint& result) {
  require(!layer.format, "layer {} is already {}, expected the original: rounding twice adds the errors",
          quote(layer.name), to_string(layer.format.value_or(format)));
  QuantizedLayer report{layer.name, layer.spec, 0, 0, {}};
  for (const std::string& key : layer.tensor_names) {
    check_finite(checkpoint.at(key), key);
    report.bytes_before += checkpoint.at(key).bytes.size();
  }
  const OwnedWeights original = load_layer(checkpoint, layer);
  TensorFile stored{checkpoint.path, quantized_tensors(original.weights(), format, layer.name), {}};
  report.bytes_after = report.bytes_before;
  for (size_t k = 0; k < layer.spec.shape.cores().size(); ++k) {
    report.bytes_after -= result.unchanged.extract(core_key(layer.name, k)).mapped().bytes.size();
  }
  for (const auto& [key, tensor] : stored.tensors) {
    require(!result.unchanged.contains(key), "tensor {} exists, but the quantised layer needs its name", quote(key));
    report.bytes_after += tensor.bytes.size();
  }

  const OwnedWeights decoded = load_layer(stored, layer.name);
  const std::vector<int64_t> ranks = ranks_to_report(layer.spec);
  const std::vector<double> errors = compress::relative_distances(decoded.weights(), original.weights(), ranks);
  for (size_t i = 0; i < ranks.size(); ++i) report.errors.push_back({ranks[i], errors[i]});
  result.converted.merge(stored.tensors);
  result.layers.push_back(std::move(report));
}

}  // namespace

QuantizedCheckpoint quantize_checkpoint(const TensorFile& checkpoint, Format format,
                                        std::optional<std::string_view> name) {
  std::vector<StoredLayer> layers = name ? std::vector<StoredLayer>() : list_layers(checkpoint);
  // For a file with no layer, this throws and says what it has instead.
  if (layers.empty()) layers.push_back(find_layer(checkpoint, name));
  QuantizedCheckpoint result{.converted = {}, .unchanged = checkpoint.tensors, .layers = {}};
  within_file(checkpoint.path, [&] {
    for (const StoredLayer& layer : layers) quantize_layer(checkpoint, layer, format, result);
  });
  return result;
}

}  // namespace ttfuse
