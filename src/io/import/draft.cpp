#include "io/import/draft.hpp"

#include <cmath>

#include "io/layer_keys.hpp"
#include "io/messages.hpp"
#include "io/weight_dtype.hpp"

namespace ttfuse::importing {
namespace {

/// The stored type, or the next wider one where that would spoil a product or a scaled value.
DType dtype_to_store(const Draft& layer) {
  const DType stored = common_dtype(layer.stored_dtypes);
  if (stored == DType::f64) return stored;
  for (const DType dtype : {stored, DType::f32}) {
    const auto is_held = [dtype](const Tensor& tensor) { return fits(tensor, dtype); };
    if (std::ranges::all_of(layer.cores, is_held) && (!layer.bias || is_held(*layer.bias))) return dtype;
  }
  return DType::f64;
}

void check_width(const Settings& settings, std::string_view name, int64_t found) {
  if (!settings.has_option(name)) return;
  require(settings.size(name) == found, "{} is {}, but the cores have {}", option_name(name), settings.size(name),
          found);
}

/// A tensor that is left under one of the layer's names would be read as part of it.
void check_names_are_free(const Draft& layer) {
  for (const std::string& start : {key_of(layer.name, "cores."), key_of(layer.name, "bias")}) {
    const auto next = layer.checkpoint.lower_bound(start);
    if (next == layer.checkpoint.end()) continue;
    require(start.ends_with('.') ? !next->first.starts_with(start) : next->first != start,
            "tensor {} is no part of the layer, but has a name that ttfuse keeps for one", quote(next->first));
  }
}

}  // namespace

const Tensor* Draft::find(std::string_view part) const {
  const auto found = checkpoint.find(key_of(name, part));
  return found == checkpoint.end() ? nullptr : &found->second;
}

std::string Draft::label(std::string_view part) const { return quote(key_of(name, part)); }

Tensor Draft::take(std::string_view part) {
  const std::string key = key_of(name, part);
  const auto node = checkpoint.extract(key);
  require(!node.empty(), "tensor {} is missing", quote(key));
  const Tensor& tensor = node.mapped();
  const DType dtype = weight_dtype(tensor, key);
  const size_t bytes = tensor.expected_bytes(key);
  require(bytes > 0, "tensor {} has shape {}, expected every size to be at least 1", quote(key), tensor.shape);
  require(bytes == tensor.bytes.size(), "tensor {} has {} bytes, expected {}", quote(key), tensor.bytes.size(), bytes);
  require(bytes / size_of(dtype) <= kMaxCoreElements, "tensor {} has shape {}, but the limit on a core is {} elements",
          quote(key), tensor.shape, kMaxCoreElements);
  return tensor;
}

Tensor Draft::take_weights(std::string_view part) {
  Tensor tensor = take(part);
  stored_dtypes.insert(tensor.float_dtype().value());
  return tensor;
}

Shape Draft::shape() const {
  std::vector<CoreShape> shapes;
  shapes.reserve(cores.size());
  for (const Tensor& core : cores) shapes.push_back({core.shape[0], core.shape[1], core.shape[2], core.shape[3]});
  return Shape(std::move(shapes));
}

ImportedLayer Draft::finish(Tensors& converted) {
  LayerSpec spec{.shape = shape(), .has_bias = bias.has_value()};
  check_width(settings, "in_features", spec.shape.in_features());
  check_width(settings, "out_features", spec.shape.out_features());
  check_names_are_free(*this);
  require(std::isfinite(scale), "the scale is {}, expected a finite number", scale);
  if (scale != 1) {
    cores.front() = scaled(cores.front(), {&scale, 1});
    if (bias) bias = scaled(*bias, {&scale, 1});
  }
  spec.core_dtype = dtype_to_store(*this);
  for (size_t k = 0; k < cores.size(); ++k) converted.emplace(core_key(name, k), stored_as(cores[k], spec.core_dtype));
  if (bias) converted.emplace(key_of(name, "bias"), stored_as(*bias, spec.core_dtype));
  return {name, std::move(spec), scale};
}

}  // namespace ttfuse::importing
