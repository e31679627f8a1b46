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

/// One argument of an entry, or for the state two.
struct Parameter {
  enum class Kind { input, described_inputs, state, weights, attribute, tactic };
  Kind kind;
  size_t index = 0;  ///< Among the definition's inputs or attributes.
};

/// In the schema's order.
std::vector<Parameter> parameters_of(const ops::Definition& definition, Entry entry);

bool has_weights(const ops::Definition& definition);
std::string name_of(const ops::Definition& definition, Entry entry);
std::string schema_of(const ops::Definition& definition, Entry entry);

struct Arguments {
  std::vector<OptionalTensor> inputs = {};
  std::string described_inputs = {};
  OptionalTensor state = {};
  uint64_t state_id = 0;
  ops::Attributes attributes = {};
  int64_t tactic = ops::kDefaultTactic;
};

/// Takes over what `stack` holds.
Arguments take_arguments(const ops::Definition& definition, std::span<const Parameter> parameters,
                         const StableIValue* stack);

/// Stands for the weights in later calls: the state's id, and then each array's type and length.
Integers state_key(uint64_t state_id, const ops::Attributes& attributes);

/// PyTorch's own conversion leaks the string.
std::string take_string(StableIValue value);

}  // namespace ttfuse::pytorch
