#include "io/import/sources.hpp"
#include "io/messages.hpp"

namespace ttfuse {
namespace importing {
namespace {

/// For each layer, what follows its name in the keys of its cores.
using LayerParts = std::map<std::string, std::vector<std::string>>;

LayerParts find_layers(const Tensors& tensors, const Source& source) {
  LayerParts layers;
  for (const auto& [key, tensor] : tensors) {
    const size_t at = key.rfind(source.stem);
    if (at == std::string::npos || (at > 0 && key[at - 1] != '.')) continue;
    const std::string_view rest = std::string_view(key).substr(at + source.stem.size());
    const bool is_number = !rest.empty() && rest.find_first_not_of("0123456789") == std::string_view::npos;
    if (source.axes.empty() ? !rest.contains('.') : is_number) {
      layers[key.substr(0, at == 0 ? 0 : at - 1)].push_back(key.substr(at));
    }
  }
  require(!layers.empty(), "there is no {} layer, expected tensors NAME.{}{}; the tensors are: {}", source.name,
          source.stem, source.axes.empty() ? "w1" : std::to_string(source.first_index), quote_names(tensors));
  return layers;
}

/// An option that would do nothing is a mistake.
void check_options(const ImportOptions& options, const Source& source, const LayerParts& layers) {
  const auto check_pattern = [&](std::string_view setting, const std::string& pattern) {
    require(std::ranges::any_of(layers, [&](const auto& layer) { return matches_pattern(pattern, layer.first); }),
            "the pattern {} of {} matches no layer; the layers are: {}", quote(pattern), option_name(setting),
            quote_names(layers));
  };
  std::vector<std::string> taken{option_name("in_features"), option_name("out_features")};
  std::ranges::transform(source.settings, std::back_inserter(taken), option_name);
  for (const ImportSetting& setting : options.settings) {
    require(std::ranges::contains(taken, option_name(setting.name)), "{} takes no {}, only {}", source.name,
            option_name(setting.name), fmt::join(taken, ", "));
    check_pattern(setting.name, setting.layers);
  }
  for (const std::string& pattern : options.skip) check_pattern("skip", pattern);
}

void take_numbered_cores(Draft& layer, const Source& source, size_t count) {
  require(count <= kMaxCores, "there are {} cores, expected 1 to {}", count, kMaxCores);
  for (size_t k = 0; k < count; ++k) {
    const std::string part = fmt::format("{}{}", source.stem, source.first_index + k);
    const Tensor& core = layer.cores.emplace_back(layer.take_weights(part));
    require(core.shape.size() == source.axes.size(), "tensor {} has shape {}, but a {} core has {} axes: ({})",
            layer.label(part), core.shape, source.name, source.axes.size(), fmt::join(source.axes, ", "));
  }
}

ImportedLayer import_layer(Draft layer, const Source& source, std::span<const std::string> parts, Tensors& converted) {
  if (!source.axes.empty()) take_numbered_cores(layer, source, parts.size());
  for (const auto step : source.steps) step(layer);
  for (const std::string& part : parts) {
    require(layer.find(part) == nullptr, "tensor {} has no place in a {} layer", layer.label(part), source.name);
  }
  return layer.finish(converted);
}

ImportedCheckpoint import_layers(const TensorFile& checkpoint, const Source& source, const ImportOptions& options) {
  const LayerParts layers = find_layers(checkpoint.tensors, source);
  check_options(options, source, layers);
  ImportedCheckpoint result{.converted = {}, .unchanged = checkpoint.tensors, .layers = {}};
  AdapterConfig adapter_config(checkpoint.path);
  for (const auto& layer : layers) {
    const std::string& name = layer.first;
    if (std::ranges::any_of(options.skip, [&](const auto& skip) { return matches_pattern(skip, name); })) continue;
    result.layers.push_back(within("layer " + quote(name), [&] {
      return import_layer({name, adapter_config, result.unchanged, {options, checkpoint.metadata, name}}, source,
                          layer.second, result.converted);
    }));
  }
  require(!result.layers.empty(), "--skip leaves no layer to import");
  return result;
}

}  // namespace
}  // namespace importing

ImportedCheckpoint import_checkpoint(const TensorFile& checkpoint, const ImportOptions& options) {
  const importing::Source& source = importing::find_source(options.source);
  return within(checkpoint.path.empty() ? "the state dict" : quote(checkpoint.path.native()),
                [&] { return importing::import_layers(checkpoint, source, options); });
}

}  // namespace ttfuse
