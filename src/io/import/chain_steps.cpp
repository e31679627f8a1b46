#include "io/import/steps.hpp"
#include "tt/check.hpp"

namespace ttfuse::importing {
namespace {

std::vector<int64_t> modes_of(const Draft& layer) {
  std::vector<int64_t> modes(layer.cores.size());
  std::ranges::transform(layer.cores, modes.begin(), [](const Tensor& core) { return core.shape[1]; });
  return modes;
}

int64_t product(std::span<const int64_t> modes) {
  constexpr int64_t kMost = kMaxFeatures * kMaxFeatures;
  int64_t result = 1;
  for (const int64_t mode : modes) {
    require(mode <= kMost / result, "the modes are {}, but the limit on features is {}", modes, kMaxFeatures);
    result *= mode;
  }
  return result;
}

/// The features of the side that comes first. Either side's setting gives them.
int64_t leading_features(const Draft& layer, std::string_view leading, std::string_view trailing) {
  const Settings& settings = layer.settings;
  if (!settings.has(leading) && !settings.has(trailing)) settings.need({leading, trailing});
  const std::vector<int64_t> modes = modes_of(layer);
  const int64_t total = product(modes);
  const int64_t first = settings.has(leading) ? settings.size(leading) : total / settings.size(trailing);
  const int64_t second = settings.has(trailing) ? settings.size(trailing) : total / first;
  require(first * second == total, "{} {} times {} {} is not {}, the product of the modes {}", option_name(leading),
          first, option_name(trailing), second, total, modes);
  return first;
}

/// Gives every core the axes (rank, its part of the leading side, its part of the other, rank).
void split(Draft& layer, int64_t features, std::string_view setting) {
  const std::vector<int64_t> modes = modes_of(layer);
  int64_t left = features;
  for (Tensor& core : layer.cores) {
    const int64_t mode = core.shape[1], part = std::min(mode, left);
    require(left % part == 0 && mode % part == 0, "the modes {} cannot be split at {} {}", modes, option_name(setting),
            features);
    core.shape = {core.shape[0], part, mode / part, core.shape[2]};
    left /= part;
  }
}

std::string gate_part(size_t k) { return fmt::format("tensor.rank_parameters.{}", k); }

void apply_gate(Draft& layer, size_t k) {
  const Tensor gate = layer.take(gate_part(k));
  Tensor& core = layer.cores[k];
  require(gate.shape == std::vector{core.shape.back()}, "tensor {} has shape {}, expected [{}], the bond of core {}",
          layer.label(gate_part(k)), gate.shape, core.shape.back(), k);
  // Compared in the gate's type: 0.1 in float32 is above 0.1 in float64.
  const Tensor given = tensor_of({}, {layer.settings.number("threshold")});
  const double threshold = values_of(stored_as(given, gate.float_dtype().value()))[0];
  std::vector<double> factors = values_of(gate);
  std::ranges::replace_if(factors, [&](double value) { return value <= threshold; }, 0);
  core = scaled(core, factors);
}

}  // namespace

void split_in_half(Draft& layer) {
  const std::vector<int64_t> modes = modes_of(layer);
  if (modes.size() % 2 != 0) return split_inputs_first(layer);
  split(layer, product(std::span(modes).first(modes.size() / 2)), "in_features");
  swap_modes(layer);
}

void split_inputs_first(Draft& layer) {
  split(layer, leading_features(layer, "in_features", "out_features"), "in_features");
  swap_modes(layer);
}

void split_outputs_first(Draft& layer) {
  split(layer, leading_features(layer, "out_features", "in_features"), "out_features");
}

void reverse_inputs(Draft& layer) {
  const Shape shape = layer.shape();
  std::vector<Tensor>& cores = layer.cores;
  require(std::ranges::none_of(cores, [](const Tensor& core) { return core.shape[1] > 1 && core.shape[2] > 1; }),
          "--in-features {} falls inside a core ({}), expected it between two", shape.in_features(), to_string(shape));
  // Every merged core is checked before the first is made.
  int64_t inputs = 1;
  for (const CoreShape& core : shape.cores()) {
    if (inputs == shape.in_features()) break;
    inputs *= core.in_mode;
    require(inputs * core.rank_right <= kMaxCoreElements,
            "merging the input cores of {} is past the limit on a core, {} elements", to_string(shape),
            kMaxCoreElements);
  }
  while (cores[0].shape[2] < shape.in_features()) {
    const int64_t low = cores[0].shape[2], high = cores[1].shape[2], bond = cores[1].shape[3];
    const Tensor merged = reshaped(contracted(cores[0], cores[1]), {1, low, high, bond});
    cores[1] = reshaped(permuted(merged, {0, 2, 1, 3}), {1, 1, high * low, bond});
    cores.erase(cores.begin());
  }
}

void fold_gates(Draft& layer) {
  const bool applies = !layer.settings.has("prune_mask") || layer.settings.flag("prune_mask");
  if (applies) {
    require(layer.find(gate_part(0)) != nullptr, "there are no gates, such as {}: try --from loretta",
            layer.label(gate_part(0)));
    layer.settings.need({"prune_mask", "threshold"});
  }
  for (size_t k = 0; k + 1 < layer.cores.size(); ++k) {
    if (applies) {
      apply_gate(layer, k);
    } else if (layer.find(gate_part(k)) != nullptr) {
      layer.take(gate_part(k));
    }
  }
}

void refuse_gates(Draft& layer) {
  require(layer.find(gate_part(0)) == nullptr, "tensor {} is a gate: try --from comera", layer.label(gate_part(0)));
}

void scale_by_alpha(Draft& layer) {
  if (!layer.settings.has("out_features")) layer.settings.need({"alpha", "in_features"});
  layer.scale = layer.settings.number("alpha");
}

void scale_lora_b(Draft& layer) {
  if (fmt::format(".{}.", layer.name).contains(".lora_B.")) layer.scale = layer.settings.number("scale");
}

}  // namespace ttfuse::importing
