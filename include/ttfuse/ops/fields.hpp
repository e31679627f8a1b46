// Attributes as plain typed arrays: how a host passes them in, and how they are stored.
#pragma once

#include "ttfuse/ops/operator.hpp"

namespace ttfuse::ops {

/// Borrowed, and not always aligned.
struct Field {
  std::string_view name;
  Type type;
  const void* data;
  int64_t count;
};

/// Copies the values. Integers may come in any width and text may end in a NUL. Throws for a field that is unknown,
/// repeated, missing, or of the wrong type or length.
Attributes read_fields(const Definition& definition, std::span<const Field> fields);

/// The field that holds `value`. Names and text are followed by a NUL.
Field field_of(const Attribute& attribute, const Value& value);

/// Equal for two sets of attributes unless they differ in more than the values of their weights.
std::string signature(const Attributes& attributes);

/// Attributes as they are stored: with the operator's version, and a checksum. It borrows from both arguments.
class SavedFields {
 public:
  SavedFields(const Definition& definition, const Attributes& attributes);
  SavedFields(const SavedFields&) = delete;
  SavedFields& operator=(const SavedFields&) = delete;

  [[nodiscard]] std::span<const Field> fields() const { return fields_; }
  /// Reads them back, in any order. Also throws for another version, or if a value has changed.
  static Attributes read(const Definition& definition, std::span<const Field> fields);

 private:
  int64_t checksum_;
  std::vector<Field> fields_;
};

}  // namespace ttfuse::ops
