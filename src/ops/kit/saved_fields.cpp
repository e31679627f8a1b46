#include <algorithm>

#include "ops/digest.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/fields.hpp"

namespace ttfuse::ops {
namespace {

constexpr std::string_view kVersion = "saved.version";
constexpr std::string_view kChecksum = "saved.checksum";

/// A sum over the fields, since a host need not keep their order.
int64_t checksum_of(std::span<const Field> fields) {
  uint64_t sum = 0;
  for (const Field& field : fields) {
    const std::span bytes(static_cast<const std::byte*>(field.data), field.count * size_of(field.type));
    sum += digest(bytes, digest(to_string(field.type), digest(field.name)));
  }
  return static_cast<int64_t>(sum);
}

/// A host may not store an empty array, so one that is the default is not offered. Nor is empty text that a later
/// revision added, so that what was stored before it saves the same again.
bool is_implied(const Attribute& attribute, const Value& value) {
  const auto is_empty = [&](const Value& given) {
    const auto* text = std::get_if<std::string>(&given);
    return text == nullptr ? field_of(attribute, given).count == 0 : text->empty() && attribute.revision > 0;
  };
  return !attribute.required && is_empty(value) && is_empty(attribute.initial);
}

}  // namespace

SavedFields::SavedFields(const Definition& definition, const Attributes& attributes) {
  for (size_t i = 0; i < attributes.values.size(); ++i) {
    const Attribute& attribute = definition.attributes[i];
    if (!is_implied(attribute, attributes.values[i])) fields_.push_back(field_of(attribute, attributes.values[i]));
  }
  checksum_ = checksum_of(fields_);
  fields_.push_back({kVersion, Type::character, definition.version.c_str(), std::ssize(definition.version) + 1});
  fields_.push_back({kChecksum, Type::i64, &checksum_, 1});
}

Attributes SavedFields::read(const Definition& definition, std::span<const Field> fields) {
  std::vector<Field> own;
  std::vector<Field> stamps;
  for (const Field& field : fields) (field.name == kVersion || field.name == kChecksum ? stamps : own).push_back(field);

  Definition stamped{};
  stamped.attributes = {required<std::string>(std::string(kVersion)), required<int64_t>(std::string(kChecksum))};
  const Attributes stamp = read_fields(stamped, stamps);
  require(stamp.get<std::string>(kVersion) == definition.version,
          "the fields were saved by version {:?}, expected {:?}", stamp.get<std::string>(kVersion), definition.version);
  Attributes attributes = read_fields(definition, own);
  require(checksum_of(own) == stamp.get<int64_t>(kChecksum), "the saved fields are damaged: their checksum is wrong");
  return attributes;
}

}  // namespace ttfuse::ops
