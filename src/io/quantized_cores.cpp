#include "io/quantized_cores.hpp"

#include <cmath>
#include <cstring>

#include "formats/core_codes.hpp"
#include "io/layer_keys.hpp"
#include "io/messages.hpp"
#include "tt/element.hpp"

namespace ttfuse {
namespace {

constexpr std::string_view kDescription = "quantization";
constexpr int32_t kVersion = 1;
/// The version, the format and the type come before the four sizes of each core.
constexpr size_t kLeadingFields = 3;
/// In the order of Format.
constexpr std::array kCodeDTypes{"F8_E4M3", "F8_E5M2", "I8", "U8"};

template <class T>
std::vector<T> copy_of(const Tensor& tensor) {
  std::vector<T> values(tensor.bytes.size() / sizeof(T));
  std::ranges::copy(tensor.bytes.first(values.size() * sizeof(T)), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

template <class T>
void add_part(Tensors& tensors, const Part& part, const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  if (part.count > 0) tensors.emplace(part.key, Tensor::owning(part.dtype, {part.count}, {bytes.begin(), bytes.end()}));
}

void check_part(const TensorFile& file, const Part& part) {
  const auto found = file.tensors.find(part.key);
  require(found != file.tensors.end(), "tensor {} is missing, expected it in a quantised layer", quote(part.key));
  const Tensor& tensor = found->second;
  require(tensor.dtype == part.dtype && tensor.shape == std::vector{part.count},
          "tensor {} is {} of shape {}, expected {} of shape [{}]", quote(part.key), tensor.dtype, tensor.shape,
          part.dtype, part.count);
}

}  // namespace

std::array<Part, 3> parts_of(std::string_view layer, size_t k, const CoreShape& shape, Format format) {
  const std::string key = core_key(layer, k);
  const auto [code_bytes, block_scales, bond_scales] = formats::core_counts(shape, format);
  return {{{key, kCodeDTypes.at(static_cast<size_t>(format)), code_bytes},
           {key + ".block_scales", "F8_E4M3", block_scales},
           {key + ".bond_scales", "F32", bond_scales}}};
}

Quantization parse_quantization(const Tensor& tensor, const std::string& key, size_t core_count) {
  constexpr size_t kMostBytes = 1 << 16;
  require(tensor.dtype == "I32" && !tensor.bytes.empty() && tensor.bytes.size() <= kMostBytes,
          "tensor {} is {} of shape {}, expected a short list of I32", quote(key), tensor.dtype, tensor.shape);
  const auto fields = copy_of<int32_t>(tensor);
  require(fields[0] == kVersion, "tensor {} has the layout version {}, but this release of ttfuse reads version {}",
          quote(key), fields[0], kVersion);
  require(fields.size() == kLeadingFields + 4 * core_count, "tensor {} has {} values, expected {} for {} cores",
          quote(key), fields.size(), kLeadingFields + 4 * core_count, core_count);
  require(fields[1] >= 0 && fields[1] < std::ssize(kFormats) && fields[2] >= 0 &&
              fields[2] <= static_cast<int32_t>(DType::f64),
          "tensor {} has the format {} and the type {}, expected 0 to 3 for each", quote(key), fields[1], fields[2]);
  std::vector<CoreShape> cores;
  for (size_t at = kLeadingFields; at < fields.size(); at += 4) {
    cores.push_back({fields[at], fields[at + 1], fields[at + 2], fields[at + 3]});
  }
  return {kFormats.at(fields[1]), static_cast<DType>(fields[2]), Shape(std::move(cores))};
}

std::optional<Quantization> read_quantization(const TensorFile& file, std::string_view layer, size_t core_count,
                                              std::vector<std::string>& keys) {
  const auto description = file.tensors.find(key_of(layer, kDescription));
  const auto first = file.tensors.find(core_key(layer, 0));
  if (first == file.tensors.end() || first->second.shape.size() == 4) return {};
  if (description == file.tensors.end()) {
    require(!file.tensors.contains(first->first + ".bond_scales"),
            "tensor {} is missing, expected it in a quantised layer", quote(key_of(layer, kDescription)));
    return {};
  }
  Quantization found = parse_quantization(description->second, keys.emplace_back(description->first), core_count);
  for (size_t k = 0; k < core_count; ++k) {
    for (const Part& part : parts_of(layer, k, found.shape.cores()[k], found.format)) {
      if (part.count == 0) continue;
      check_part(file, part);
      keys.push_back(part.key);
    }
  }
  return found;
}

std::vector<std::byte> decoded_core(const TensorFile& file, const StoredLayer& layer, size_t k) {
  const CoreShape& shape = layer.spec.shape.cores()[k];
  const Format format = layer.format.value();
  const auto [codes, block_scales, bond_scales] = parts_of(layer.name, k, shape, format);
  std::vector<double> values = formats::decode_core(
      {copy_of<uint8_t>(file.at(codes.key)),
       block_scales.count > 0 ? copy_of<uint8_t>(file.at(block_scales.key)) : std::vector<uint8_t>(),
       copy_of<float>(file.at(bond_scales.key))},
      shape, format);
  const DType dtype = layer.spec.core_dtype;
  const double highest =
      with_element_type(dtype, []<class T>(T) { return hwy::ConvertScalarTo<double>(hwy::HighestValue<T>()); });
  for (double& value : values) {
    if (!std::isfinite(value)) {
      fail(ErrorKind::file, "{}: tensor {} decodes to {}, expected finite codes and scales", quote(file.path.native()),
           quote(codes.key), value);
    }
    // A value near the type's limit may have been rounded past it.
    value = std::clamp(value, -highest, highest);
  }
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  convert(values.data(), DType::f64, bytes.data(), dtype, std::ssize(values));
  return bytes;
}

Tensors quantized_tensors(const Weights& weights, Format format, std::string_view layer) {
  Tensors tensors;
  std::vector<int32_t> fields{kVersion, static_cast<int32_t>(format), static_cast<int32_t>(weights.dtype)};
  for (size_t k = 0; k < weights.cores.size(); ++k) {
    const CoreShape& shape = weights.cores[k].shape;
    for (const int64_t size : {shape.rank_left, shape.out_mode, shape.in_mode, shape.rank_right})
      fields.push_back(size);
    std::vector<float> values(shape.elements());
    copy_core(weights.cores[k], weights.dtype, values.data(), DType::f32);
    const formats::CoreCodes core = formats::encode_core(values, shape, format);
    const auto [codes, block_scales, bond_scales] = parts_of(layer, k, shape, format);
    add_part(tensors, codes, core.codes);
    add_part(tensors, block_scales, core.block_scales);
    add_part(tensors, bond_scales, core.bond_scales);
  }
  add_part(tensors, {key_of(layer, kDescription), "I32", std::ssize(fields)}, fields);
  return tensors;
}

}  // namespace ttfuse
