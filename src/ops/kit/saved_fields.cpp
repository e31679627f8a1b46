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

}  // namespace

SavedFields::SavedFields(const Definition& definition, const Attributes& attributes) {
  for (size_t i = 0; i < attributes.values.size(); ++i) {
    const Attribute& attribute = definition.attributes[i];
    const Field field = field_of(attribute, attributes.values[i]);
    // A host may not store an empty array, so one that is the default is not offered.
    const bool implied = field.count == 0 && !attribute.required && field_of(attribute, attribute.initial).count == 0;
    // Nor is empty text that a later revision added, so that what was stored before it saves the same again.
    const auto is_empty_text = [](const Value& value) {
      const auto* text = std::get_if<std::string>(&value);
      return text != nullptr && text->empty();
    };
    const bool is_unused = attribute.revision > 0 && !attribute.required && is_empty_text(attributes.values[i]) &&
                           is_empty_text(attribute.initial);
    if (!implied && !is_unused) fields_.push_back(field);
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
