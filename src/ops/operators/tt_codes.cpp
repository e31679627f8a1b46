#include "ops/operators/tt_codes.hpp"

#include <utility>

#include "io/quantized_cores.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

/// The attributes that hold each core's parts, in the order of parts_of.
constexpr std::array<std::pair<std::string_view, Type>, 3> kJoined{
    {{"cores", Type::i8}, {"block_scales", Type::i8}, {"bond_scales", Type::f32}}};

Tensor description_of(const Integers& values) {
  require(std::ranges::all_of(values, [](int64_t value) { return std::in_range<int32_t>(value); }),
          "quantization is {}, expected integers of 32 bits", values);
  const auto narrow = std::make_shared<std::vector<int32_t>>(values.begin(), values.end());
  return {"I32", {std::ssize(values)}, std::as_bytes(std::span(*narrow)), narrow};
}

/// Gives each core its share of one attribute. The tensors have no bytes if the host has left them out.
void split(const Attributes& attributes, size_t which, const Quantization& layer, Tensors& tensors) {
  const auto& [name, type] = kJoined[which];
  const auto& joined = attributes.get<WeightArray>(name);
  int64_t needed = 0;
  for (size_t k = 0; k < layer.shape.cores().size(); ++k) {
    const Part part = parts_of("", k, layer.shape.cores()[k], layer.format)[which];
    const int64_t first = std::exchange(needed, needed + part.count);
    if (part.count == 0 || needed > joined.count || joined.type != type) continue;
    Tensor& tensor = tensors[part.key] = {part.dtype, {part.count}, {}, joined.bytes};
    if (joined.bytes)
      tensor.bytes = std::span(*joined.bytes).subspan(first * size_of(type), part.count * size_of(type));
  }
  require(joined.count == needed && (needed == 0 || joined.type == type),
          "{} has {} values of {}, but the layer in {} needs {} of {}", name, joined.count, to_string(joined.type),
          to_string(layer.format), needed, to_string(type));
}

TensorFile file_of(const Attributes& attributes, const Shape& shape) {
  const Tensor description = description_of(attributes.get<Integers>("quantization"));
  const Quantization layer = parse_quantization(description, "quantization", shape.cores().size());
  if (layer.shape != shape) {
    fail(ErrorKind::invalid_argument, "quantization describes the layer {}, expected {}", to_string(layer.shape),
         to_string(shape));
  }
  TensorFile file{"the fields", {{"quantization", description}}, {}};
  for (size_t which = 0; which < kJoined.size(); ++which) split(attributes, which, layer, file.tensors);
  return file;
}

}  // namespace

TTCodes::TTCodes(const Attributes& attributes, const Shape& shape)
    : file_(file_of(attributes, shape)), layer_(find_layer(file_)) {}

std::vector<std::byte> TTCodes::decoded(size_t core) const { return decoded_core(file_, layer_, core); }

}  // namespace ttfuse::ops
