#include "compress/roles.hpp"
#include "io/layer_keys.hpp"
#include "io/messages.hpp"
#include "io/model_writer.hpp"
#include "ttfuse/modes.hpp"

namespace ttfuse {
namespace {

size_t bytes_of(const std::vector<TensorFile>& shards) {
  size_t bytes = 0;
  for (const TensorFile& shard : shards) {
    for (const auto& [name, tensor] : shard.tensors) bytes += tensor.bytes.size();
  }
  return bytes;
}

double work_of(const CompressedLayer& layer) {
  return layer.reason.empty() ? static_cast<double>(layer.in_features * layer.out_features) : 0;
}

/// A rank that leaves a layer no smaller forces nothing on it.
bool rank_shrinks(const DenseWeight& weight, const DecomposeOptions& options) {
  const auto [in, out] = std::pair(weight.in_features, weight.out_features);
  const int64_t rank = std::min(options.limits.max_rank.value(), kMaxBond);
  if (options.in_modes.empty() && options.out_modes.empty()) return rank * (in + out) < in * out;
  return choose_shape(in, out, rank, options.in_modes, options.out_modes).parameters() < in * out;
}

/// Puts the cores in the weight's place in its shard, or gives the layer a reason.
void replace(CompressedLayer& layer, TensorFile& shard, const DecomposeOptions& options, const ModelWriter& writer) {
  const std::string key = key_of(layer.name, "weight");
  const Tensor& tensor = shard.at(key);
  const DType dtype = tensor.float_dtype().value();
  DenseWeight weight{tensor.bytes.data(), dtype, layer.out_features, layer.in_features, layer.transposed};
  weight.release = [&] { drop_pages(tensor.bytes); };
  const Verdict verdict = compress_weight(weight, options);
  layer.reason = verdict.reason;
  if (!verdict.layer) return;
  const Weights& cores = verdict.layer->cores.weights();
  layer.spec = {cores.shape(), dtype};
  layer.error = verdict.layer->error;
  shard.tensors.merge(writer.spill(layer_tensors(cores, layer.name)));
  shard.tensors.erase(key);
}

}  // namespace

Verdict compress_weight(const DenseWeight& weight, DecomposeOptions options) {
  Limits& limits = options.limits = completed(options.limits);
  try {
    if (!limits.max_error && !limits.max_size && !rank_shrinks(weight, options)) limits.max_error = kDefaultMaxError;
    if (limits.max_error) limits.max_size = limits.max_size.value_or(1);
    if (auto layer = decompose(weight, options)) return {std::move(layer)};
  } catch (const Error& error) {
    // A value that is not finite, or modes that are meant for other layers.
    if (error.kind() != ErrorKind::invalid_argument) throw;
    return {{}, error.what()};
  }
  if (!limits.max_error) return {{}, "no layer is that small"};
  return {{}, fmt::format("no smaller layer has an error within {}", *limits.max_error)};
}

CompressReport compress_model(const std::filesystem::path& input, const std::filesystem::path& output,
                              const CompressOptions& options) {
  check_options(options.decomposition);
  const ModelFiles model = read_model(input);
  ModelWriter writer(model, output);
  const TensorFile all = model.merged();
  CompressReport report{compress::find_matrices(all, options), bytes_of(model.shards)};
  double total = 0;
  for (const CompressedLayer& layer : report.layers) total += work_of(layer);

  std::vector<TensorFile> shards = model.shards;
  for (double done = 0; CompressedLayer& layer : report.layers) {
    if (!layer.reason.empty()) continue;
    if (options.progress) options.progress(done / std::max(total, 1.0), layer.name);
    done += work_of(layer);
    size_t k = 0;
    while (!shards[k].tensors.contains(key_of(layer.name, "weight"))) ++k;
    replace(layer, shards[k], options.decomposition, writer);
    if (layer.spec) layer.spec->has_bias = all.tensors.contains(key_of(layer.name, "bias"));
    drop_pages(model.shards[k]);
  }
  report.left_out = writer.commit(shards);
  report.bytes_after = bytes_of(shards);
  if (options.progress) options.progress(1, "");
  return report;
}

}  // namespace ttfuse
