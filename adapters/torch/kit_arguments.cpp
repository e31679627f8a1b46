#include "kit_arguments.hpp"

#include <torch/csrc/stable/ops.h>

#include "kit_tensors.hpp"
#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

using torch::stable::detail::to;

OptionalTensor take_tensor(StableIValue value, bool optional) {
  return optional ? to<OptionalTensor>(value) : to<Tensor>(value);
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

/// A key from before a revision ends without that revision's weights.
void read_key(const Integers& key, Arguments& arguments) {
  const auto check = [&](bool holds) { require(holds, "state_key is {}, expected what prepare returned", key); };
  auto& [declared, values] = arguments.attributes;
  size_t next = 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!declared[i].holds_weights() || (declared[i].revision > 0 && next == key.size())) continue;
    check(next + 2 <= key.size() && key[next] >= 0 && key[next] < static_cast<int64_t>(ops::Type::character) &&
          key[next + 1] >= 0);
    values[i] = ops::WeightArray{static_cast<ops::Type>(key[next]), key[next + 1]};
    next += 2;
  }
  check(next == key.size());
  arguments.state_id = key[0];
}

}  // namespace

Arguments take_arguments(const ops::Definition& definition, std::span<const Parameter> parameters,
                         const StableIValue* stack) {
  Arguments arguments{.inputs = std::vector<OptionalTensor>(definition.inputs.size()),
                      .attributes = {definition.attributes, std::vector<ops::Value>(definition.attributes.size())}};
  std::vector<ops::Value>& values = arguments.attributes.values;
  for (size_t i = 0; i < values.size(); ++i) {
    if (definition.attributes[i].holds_weights()) values[i] = definition.attributes[i].initial;
  }
  Integers key;
  std::vector<std::pair<size_t, OptionalTensor>> weights;
  for (const auto [kind, index] : parameters) {
    const StableIValue value = *stack++;
    switch (kind) {
      case Parameter::Kind::input:
        arguments.inputs[index] = take_tensor(value, definition.inputs[index].optional);
        break;
      case Parameter::Kind::described_inputs:
        arguments.described_inputs = take_string(value);
        break;
      case Parameter::Kind::state:
        arguments.state = to<Tensor>(value);
        key = to<Integers>(*stack++);
        break;
      case Parameter::Kind::weights:
        weights.emplace_back(index, take_tensor(value, !definition.attributes[index].required));
        break;
      case Parameter::Kind::attribute:
        values[index] = take_value(definition.attributes[index].initial, value);
        break;
      case Parameter::Kind::tactic:
        arguments.tactic = to<int64_t>(value);
    }
  }

  // Only now may anything throw: a value that was still on the stack would leak.
  if (arguments.state) read_key(key, arguments);
  for (const auto& [index, tensor] : weights) {
    if (tensor) values[index] = copy_weights(definition.attributes[index].name, *tensor);
  }
  return arguments;
}

Integers state_key(uint64_t state_id, const ops::Attributes& attributes) {
  Integers key{static_cast<int64_t>(state_id)};
  size_t needed = key.size();
  for (size_t i = 0; i < attributes.values.size(); ++i) {
    const auto* weights = std::get_if<ops::WeightArray>(&attributes.values[i]);
    if (weights == nullptr) continue;
    key.insert(key.end(), {static_cast<int64_t>(weights->type), weights->count});
    if (weights->count > 0 || attributes.declared[i].revision == 0) needed = key.size();
  }
  key.resize(needed);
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

}  // namespace ttfuse::pytorch
