#pragma once

#include <span>
#include <variant>

#include "ttfuse/ops/tensors.hpp"

namespace ttfuse::ops {

using Integers = std::vector<int64_t>;
using Reals = std::vector<double>;

/// An array of weights, kept in the type that it came in. By default it is empty.
struct WeightArray {
  Type type = Type::f32;
  int64_t count = 0;
  /// Only Operator::write_state may read these: a host that already holds the state leaves them out.
  std::shared_ptr<const std::vector<std::byte>> bytes = {};
};

using Value = std::variant<int64_t, double, std::string, Integers, Reals, WeightArray>;

struct Attribute {
  std::string name;
  Value initial;  ///< Its type, and unless it is required its default.
  bool required;
  int revision = 0;  ///< As for an Input.

  [[nodiscard]] bool holds_weights() const { return std::holds_alternative<WeightArray>(initial); }
};

template <class T>
Attribute required(std::string name) {
  return {std::move(name), T{}, true};
}

template <class T>
Attribute with_default(std::string name, std::type_identity_t<T> value = {}) {
  return {std::move(name), std::move(value), false};
}

inline Attribute in_revision(int revision, Attribute attribute) {
  attribute.revision = revision;
  return attribute;
}

/// A value for each declared attribute, in order and of its type. The declarations outlive it.
struct Attributes {
  std::span<const Attribute> declared;
  std::vector<Value> values;

  /// Throws unless `name` was declared as a T.
  template <class T>
  [[nodiscard]] const T& get(std::string_view name) const {
    return std::get<T>(find(name, Value(std::in_place_type<T>).index()));
  }

 private:
  [[nodiscard]] const Value& find(std::string_view name, size_t type_index) const;
};

}  // namespace ttfuse::ops
