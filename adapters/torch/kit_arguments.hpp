// A kit operator's arguments, as PyTorch's schemas spell them and as its stack holds them.
#pragma once

#include "tensors.hpp"
#include "ttfuse/ops/operator.hpp"

namespace ttfuse::pytorch {

/// The operators that each definition becomes. Each takes the tensors named here, and then the other attributes.
enum class Entry {
  run,      ///< NAME(inputs, and with weights `state` and `state_key`), with the keyword `tactic`.
  prepare,  ///< NAME_prepare(inputs, weights) -> (state, state_key), only for a definition with weights.
  tactics,  ///< NAME_tactics, with the arguments of NAME, lists what `tactic` is worth setting to.
  outputs,  ///< NAME_outputs(the inputs as JSON, and `state` and `state_key`) is the shape function, for tracing.
};

bool has_weights(const ops::Definition& definition);
std::string name_of(const ops::Definition& definition, Entry entry);
std::string schema_of(const ops::Definition& definition, Entry entry);

struct Arguments {
  std::vector<std::optional<Tensor>> inputs = {};
  std::string described_inputs = {};
  std::optional<Tensor> state = {};
  uint64_t state_id = 0;
  ops::Attributes attributes = {};
  int64_t tactic = ops::kDefaultTactic;
};

/// Takes over what `stack` holds.
Arguments take_arguments(const ops::Definition& definition, Entry entry, const StableIValue* stack);

/// Stands for the weights in later calls: the state's id, and then each array's type and length.
Integers state_key(uint64_t state_id, const ops::Attributes& attributes);

/// PyTorch's own conversion leaks the string.
std::string take_string(StableIValue value);

/// Throws for a type that the kit does not have.
ops::Type type_of(std::string_view name, const Tensor& tensor);
ScalarType scalar_type_of(ops::Type type);

}  // namespace ttfuse::pytorch
