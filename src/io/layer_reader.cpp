#include <set>

#include "io/layer_keys.hpp"
#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "io/quantized_cores.hpp"
#include "io/weight_dtype.hpp"
#include "ttfuse/layer_file.hpp"

namespace ttfuse {
namespace {

/// Each layer's name, and how many tensors are named as its cores.
using CoreCounts = std::map<std::string_view, size_t>;

CoreCounts count_cores(const TensorFile& file) {
  constexpr std::string_view kCores = ".cores.";
  CoreCounts counts;
  for (const auto& [key, tensor] : file.tensors) {
    const std::string_view stem(key.data(), key.find_last_not_of("0123456789") + 1);
    if (stem.size() == key.size()) continue;
    if (stem == kCores.substr(1)) ++counts[""];
    if (stem.size() > kCores.size() && stem.ends_with(kCores)) ++counts[stem.substr(0, stem.size() - kCores.size())];
  }
  return counts;
}

const Tensor* find_tensor(const TensorFile& file, std::string_view key) {
  const auto found = file.tensors.find(key);
  return found == file.tensors.end() ? nullptr : &found->second;
}

std::vector<int64_t> read_ranks(const Tensor& tensor, std::string_view key) {
  require(tensor.dtype == "I32" || tensor.dtype == "I64", "tensor {} has dtype {}, expected I32 or I64", quote(key),
          tensor.dtype);
  require(tensor.shape.size() == 1 && tensor.shape[0] <= kMaxBond,
          "tensor {} has shape {}, expected a list of at most {} ranks", quote(key), tensor.shape, kMaxBond);
  std::vector<int64_t> ranks(tensor.shape[0]);
  for (size_t i = 0; i < ranks.size(); ++i) {
    ranks[i] = tensor.dtype == "I32" ? read_value<int32_t>(tensor.bytes.subspan(i * sizeof(int32_t)))
                                     : read_value<int64_t>(tensor.bytes.subspan(i * sizeof(int64_t)));
    require(ranks[i] >= 1, "tensor {} holds the rank {}, expected at least 1", quote(key), ranks[i]);
  }
  return ranks;
}

/// The shape of cores that are plain values. Adds their names to `keys`.
Shape read_shape(const TensorFile& file, std::string_view name, size_t core_count, std::vector<std::string>& keys) {
  std::vector<CoreShape> cores;
  for (size_t k = 0; k < core_count; ++k) {
    const std::string& key = keys.emplace_back(core_key(name, k));
    const Tensor* core = find_tensor(file, key);
    if (core == nullptr) {
      fail(ErrorKind::file, "tensor {} is missing, expected cores numbered from 0 with no gap", quote(key));
    }
    require(core->shape.size() == 4, "tensor {} has shape {}, expected 4 axes: (rank, out, in, rank)", quote(key),
            core->shape);
    cores.push_back({core->shape[0], core->shape[1], core->shape[2], core->shape[3]});
  }
  return Shape(std::move(cores));
}

StoredLayer describe(const TensorFile& file, std::string_view name, size_t core_count) {
  std::vector<std::string> keys;
  const std::optional<Quantization> quantization = read_quantization(file, name, core_count, keys);
  const size_t quantized_keys = keys.size();
  LayerSpec spec{quantization ? quantization->shape : read_shape(file, name, core_count, keys)};
  if (const Tensor* bias = find_tensor(file, key_of(name, "bias"))) {
    const std::string& key = keys.emplace_back(key_of(name, "bias"));
    require(bias->shape == std::vector{spec.shape.out_features()}, "tensor {} has shape {}, expected [{}]", quote(key),
            bias->shape, spec.shape.out_features());
    spec.has_bias = true;
  }
  std::set<DType> dtypes;
  if (quantization) dtypes.insert(quantization->dtype);
  for (const std::string& key : std::span(keys).subspan(quantized_keys)) dtypes.insert(weight_dtype(file.at(key), key));
  spec.core_dtype = common_dtype(dtypes);
  if (const Tensor* ranks = find_tensor(file, key_of(name, "ranks"))) {
    spec.ranks = read_ranks(*ranks, keys.emplace_back(key_of(name, "ranks")));
  }
  return {std::string(name), std::move(spec), std::move(keys),
          quantization ? std::optional(quantization->format) : std::nullopt};
}

StoredLayer describe_in_context(const TensorFile& file, const CoreCounts::value_type& layer) {
  const std::string place = layer.first.empty() ? "" : ", layer " + quote(layer.first);
  return within(quote(file.path.native()) + place, [&] { return describe(file, layer.first, layer.second); });
}

}  // namespace

std::vector<StoredLayer> list_layers(const TensorFile& file) {
  std::vector<StoredLayer> layers;
  for (const auto& layer : count_cores(file)) layers.push_back(describe_in_context(file, layer));
  return layers;
}

StoredLayer find_layer(const TensorFile& file, std::optional<std::string_view> name) {
  const CoreCounts layers = count_cores(file);
  const auto found = name ? layers.find(*name) : layers.begin();
  within_file(file.path, [&] {
    require(!layers.empty(), "it has no layer, expected tensors NAME.cores.0, NAME.cores.1, ...; its tensors are: {}",
            quote_names(file.tensors));
    require(name || layers.size() == 1, "it has {} layers, so name one of them: {}", layers.size(),
            quote_names(layers));
    require(found != layers.end(), "there is no layer {}; its layers are: {}", quote(name.value_or("")),
            quote_names(layers));
  });
  return describe_in_context(file, *found);
}

OwnedWeights load_layer(const TensorFile& file, std::optional<std::string_view> name) {
  return load_layer(file, find_layer(file, name));
}

OwnedWeights load_layer(const TensorFile& file, const StoredLayer& layer) {
  const DType dtype = layer.spec.core_dtype;
  return {layer.spec, [&](std::optional<size_t> core) {
            if (core && layer.format) return decoded_core(file, layer, *core);
            const Tensor& tensor = file.at(core ? core_key(layer.name, *core) : key_of(layer.name, "bias"));
            const DType stored = tensor.float_dtype().value();
            if (stored == dtype) return std::vector(tensor.bytes.begin(), tensor.bytes.end());
            const size_t count = tensor.bytes.size() / size_of(stored);
            std::vector<std::byte> values(count * size_of(dtype));
            convert(tensor.bytes.data(), stored, values.data(), dtype, static_cast<int64_t>(count));
            return values;
          }};
}

}  // namespace ttfuse
