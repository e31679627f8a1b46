#include "kit_arguments.hpp"

#include <torch/csrc/stable/ops.h>

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

using torch::stable::detail::to;

/// In the order of ops::Type.
constexpr std::array kScalarTypes{ScalarType::Float, ScalarType::Half, ScalarType::BFloat16, ScalarType::Double,
                                  ScalarType::Char,  ScalarType::Int,  ScalarType::Long};

std::optional<Tensor> take_tensor(StableIValue value, bool optional) {
  return optional ? to<std::optional<Tensor>>(value) : to<Tensor>(value);
}

ops::Value take_value(const ops::Value& initial, StableIValue value) {
  const auto take = [&]<class T>(const T& /*type*/) -> ops::Value {
    if constexpr (std::is_same_v<T, std::string>) {
      return take_string(value);
    } else if constexpr (std::is_same_v<T, ops::WeightArray>) {
      return initial;
    } else {
      return to<T>(value);
    }
  };
  return std::visit(take, initial);
}

ops::WeightArray copy_weights(std::string_view name, const Tensor& tensor) {
  const ops::Type type = type_of(name, tensor);
  const Tensor host = packed(torch::stable::to(tensor, torch::stable::Device(torch::headeronly::DeviceType::CPU)));
  const auto* bytes = static_cast<const std::byte*>(host.const_data_ptr());
  return {type, host.numel(), std::make_shared<std::vector<std::byte>>(bytes, bytes + host.numel() * size_of(type))};
}

void read_key(const Integers& key, Arguments& arguments) {
  const auto check = [&](bool holds) { require(holds, "state_key is {}, expected what prepare returned", key); };
  size_t next = 1;
  for (ops::Value& value : arguments.attributes.values) {
    if (!std::holds_alternative<ops::WeightArray>(value)) continue;
    check(next + 2 <= key.size() && key[next] >= 0 && key[next] < std::ssize(kScalarTypes) && key[next + 1] >= 0);
    value = ops::WeightArray{static_cast<ops::Type>(key[next]), key[next + 1]};
    next += 2;
  }
  check(next == key.size());
  arguments.state_id = key[0];
}

}  // namespace

Arguments take_arguments(const ops::Definition& definition, Entry entry, const StableIValue* stack) {
  Arguments arguments{.attributes = {definition.attributes, {}}};
  if (entry == Entry::outputs) {
    arguments.described_inputs = take_string(*stack++);
  } else {
    for (const ops::Input& input : definition.inputs) arguments.inputs.push_back(take_tensor(*stack++, input.optional));
  }
  Integers key;
  if (entry != Entry::prepare && has_weights(definition)) {
    arguments.state = to<Tensor>(*stack++);
    key = to<Integers>(*stack++);
  }
  std::vector<std::pair<size_t, std::optional<Tensor>>> weights;
  for (size_t i = 0; i < definition.attributes.size() && entry == Entry::prepare; ++i) {
    const ops::Attribute& attribute = definition.attributes[i];
    if (attribute.holds_weights()) weights.emplace_back(i, take_tensor(*stack++, !attribute.required));
  }
  std::vector<ops::Value>& values = arguments.attributes.values;
  values.reserve(definition.attributes.size());
  for (const ops::Attribute& attribute : definition.attributes)
    values.push_back(take_value(attribute.initial, attribute.holds_weights() ? StableIValue{} : *stack++));
  if (entry == Entry::run) arguments.tactic = to<int64_t>(*stack);

  // Only now may anything throw: a value that was still on the stack would leak.
  if (arguments.state) read_key(key, arguments);
  for (const auto& [index, tensor] : weights) {
    if (tensor) values[index] = copy_weights(definition.attributes[index].name, *tensor);
  }
  return arguments;
}

Integers state_key(uint64_t state_id, const ops::Attributes& attributes) {
  Integers key{static_cast<int64_t>(state_id)};
  for (const ops::Value& value : attributes.values) {
    if (const auto* weights = std::get_if<ops::WeightArray>(&value))
      key.insert(key.end(), {static_cast<int64_t>(weights->type), weights->count});
  }
  return key;
}

std::string take_string(StableIValue value) {
  const std::unique_ptr<StringOpaque, decltype(&torch_delete_string)> handle(to<StringHandle>(value),
                                                                             torch_delete_string);
  const char* text = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle.get(), &text));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle.get(), &length));
  return {text, length};
}

ops::Type type_of(std::string_view name, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  const auto* found = std::ranges::find(kScalarTypes, type);
  require(found != kScalarTypes.end(), "{} has dtype {}, which no operator of the kit takes", name,
          torch::headeronly::toString(type));
  return static_cast<ops::Type>(found - kScalarTypes.begin());
}

ScalarType scalar_type_of(ops::Type type) { return kScalarTypes.at(static_cast<size_t>(type)); }

}  // namespace ttfuse::pytorch
