// A file does not say which module a matrix belongs to, so this goes by names, shapes and config.json.
#include "compress/roles.hpp"

#include <regex>

#include "io/import/settings.hpp"
#include "io/json_file.hpp"
#include "io/layer_keys.hpp"
#include "io/model_writer.hpp"

namespace ttfuse::compress {
namespace {

bool matches_any(std::span<const std::string> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const auto& pattern) { return importing::matches_pattern(pattern, name); });
}

/// Whether the last part of a name that is not a number matches.
bool is_called(std::string_view name, const std::regex& pattern) {
  constexpr size_t kMostBytes = 200;  // std::regex recurses on every character.
  name = name.substr(0, name.find_last_not_of(".0123456789") + 1);
  name = name.substr(name.rfind('.') + 1).substr(0, kMostBytes);
  return std::regex_match(name.begin(), name.end(), pattern);
}

bool is_embedding(std::string_view name) {
  static const std::regex kNames(".*embed.*|(.*_)?embs?(_.*)?|wte|wpe|shared|.*_bias|.*codebook.*", std::regex::icase);
  return is_called(name, kNames);
}

/// GPT-2's Conv1D layers have these names. So do nn.Linear layers in other models.
bool has_gpt_name(std::string_view name) {
  static const std::regex kNames("c_attn|q_attn|c_fc|c_proj");
  return is_called(name, kNames);
}

class Model {
 public:
  explicit Model(const TensorFile& file) : file_(file) {
    const std::filesystem::path config = file.path.parent_path() / "config.json";
    if (std::filesystem::exists(config)) config_ = read_json_object(config);
    for (const auto& [key, tensor] : file.tensors) {
      if (tensor.shape.size() != 2 || !(key == "weight" || key.ends_with(".weight"))) continue;
      const std::string name = key == "weight" ? "" : key.substr(0, key.rfind('.'));
      matrices_.emplace(name, &tensor);
      if (is_embedding(name)) embeddings_.emplace(name, &tensor);
    }
    has_conv1d_ = find_conv1d();
  }

  [[nodiscard]] const auto& matrices() const { return matrices_; }

  [[nodiscard]] CompressedLayer describe(const std::string& name, const CompressOptions& options) const {
    const bool told = matches_any(options.transposed, name);
    const bool transposed = told || (has_gpt_name(name) && has_conv1d_.value_or(false));
    const std::vector<int64_t>& shape = matrices_.at(name)->shape;
    CompressedLayer layer{name, shape[transposed ? 0 : 1], shape[transposed ? 1 : 0], transposed};
    if (matches_any(options.skip, name) || !(options.only.empty() || matches_any(options.only, name))) {
      layer.reason = "not chosen";
    } else if (!told && has_gpt_name(name) && !has_conv1d_) {
      layer.reason = "it may be stored transposed, and no config.json or shape says";
    } else {
      layer.reason = obstacle(layer);
    }
    return layer;
  }

 private:
  [[nodiscard]] const Tensor* find(const std::string& layer, std::string_view part) const {
    const auto found = file_.tensors.find(key_of(layer, part));
    return found == file_.tensors.end() ? nullptr : &found->second;
  }

  /// A bias is as long as the outputs. With none, c_proj narrows and the others widen.
  [[nodiscard]] std::optional<bool> find_conv1d() const {
    for (const auto& [name, weight] : matrices_) {
      if (!has_gpt_name(name) || weight->shape[0] == weight->shape[1]) continue;
      if (const Tensor* bias = find(name, "bias")) return bias->shape == std::vector{weight->shape[1]};
      return (weight->shape[0] < weight->shape[1]) != name.ends_with("c_proj");
    }
    if (!config_.contains("model_type")) return {};
    return config_["model_type"] == "gpt2";
  }

  /// Writers store a tied weight once or, less often, twice.
  [[nodiscard]] std::optional<std::string> tied_to(const std::string& name) const {
    for (const auto& [dropped, kept] : file_.metadata) {
      if (kept == key_of(name, "weight") && dropped.ends_with(".weight")) return quote(dropped);
    }
    const Tensor& weight = *matrices_.at(name);
    for (const auto& [other, embedding] : embeddings_) {
      if (embedding->shape != weight.shape) continue;
      const bool same = as_text(embedding->bytes) == as_text(weight.bytes);
      drop_pages(embedding->bytes);
      drop_pages(weight.bytes);
      if (same) return quote(other);
    }
    const auto ties = config_.find("tie_word_embeddings");
    if (name.ends_with("lm_head") && ties != config_.end() && *ties == true) return "the embedding";
    return {};
  }

  [[nodiscard]] std::string obstacle(const CompressedLayer& layer) const {
    const Tensor& weight = *matrices_.at(layer.name);
    const Tensor* bias = find(layer.name, "bias");
    if (embeddings_.contains(layer.name)) return "an embedding";
    if (const auto other = tied_to(layer.name)) return "tied to " + *other;
    if (!weight.float_dtype()) return fmt::format("its dtype is {}", weight.dtype);
    if (bias != nullptr && (bias->shape != std::vector{layer.out_features} || !bias->float_dtype())) {
      return fmt::format("its bias is {} {}, expected {} floats", bias->dtype, bias->shape, layer.out_features);
    }
    if (find(layer.name, "cores.0") != nullptr || find(layer.name, "ranks") != nullptr) {
      return "it already has cores or ranks";
    }
    return {};
  }

  const TensorFile& file_;
  nlohmann::json config_;
  std::map<std::string, const Tensor*> matrices_, embeddings_;
  std::optional<bool> has_conv1d_;
};

}  // namespace

std::vector<CompressedLayer> find_matrices(const TensorFile& model, const CompressOptions& options) {
  const Model roles(model);
  const auto& matrices = roles.matrices();
  for (const auto* patterns : {&options.only, &options.skip, &options.transposed}) {
    for (const std::string& pattern : *patterns) {
      const auto matches = [&](const auto& matrix) { return importing::matches_pattern(pattern, matrix.first); };
      require(std::ranges::any_of(matrices, matches), "the pattern {} matches no layer; the layers are: {}",
              quote(pattern), quote_names(matrices));
    }
  }
  std::vector<CompressedLayer> layers;
  layers.reserve(matrices.size());
  for (const auto& matrix : matrices) layers.push_back(roles.describe(matrix.first, options));
  return layers;
}

}  // namespace ttfuse::compress
