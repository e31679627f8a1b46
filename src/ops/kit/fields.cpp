#include "ttfuse/ops/fields.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

constexpr int64_t kMaxCount = std::numeric_limits<int32_t>::max();

void check_type(const Field& field, bool fits, std::string_view expected) {
  require(fits, "the field '{}' holds {}, expected {}", field.name, to_string(field.type), expected);
}

template <class T>
Integers widened(const Field& field) {
  std::vector<T> narrow(field.count);
  if (field.count > 0) std::memcpy(narrow.data(), field.data, field.count * sizeof(T));
  return {narrow.begin(), narrow.end()};
}

void read(const Field& field, Integers& value) {
  check_type(field, field.type == Type::i8 || field.type == Type::i32 || field.type == Type::i64, "integers");
  value = field.type == Type::i8    ? widened<int8_t>(field)
          : field.type == Type::i32 ? widened<int32_t>(field)
                                    : widened<int64_t>(field);
}

void read(const Field& field, Reals& value) {
  check_type(field, field.type != Type::character, "numbers");
  if (const auto dtype = float_dtype(field.type)) {
    value.resize(field.count);
    return convert(field.data, *dtype, value.data(), DType::f64, field.count);
  }
  Integers integers;
  read(field, integers);
  value.assign_range(integers);
}

template <class Number>
void read(const Field& field, Number& value) {
  require(field.count == 1, "the field '{}' has {} values, expected 1", field.name, field.count);
  std::vector<Number> list;
  read(field, list);
  value = list[0];
}

void read(const Field& field, std::string& value) {
  check_type(field, field.type == Type::character, "text");
  const auto* text = static_cast<const char*>(field.data);
  value.assign(text, text + field.count);
  if (value.ends_with('\0')) value.pop_back();
  require(!value.contains('\0'), "the field '{}' has a NUL inside its text", field.name);
}

void read(const Field& field, WeightArray& value) {
  check_type(field, field.type != Type::character, "numbers");
  const auto* bytes = static_cast<const std::byte*>(field.data);
  // An empty array is not saved, so it must not have a type of its own to lose.
  value = {field.count == 0 ? WeightArray{}.type : field.type, field.count,
           std::make_shared<std::vector<std::byte>>(bytes, bytes + field.count * size_of(field.type))};
}

struct FieldOf {
  std::string_view name;

  Field operator()(const int64_t& value) const { return {name, Type::i64, &value, 1}; }
  Field operator()(const double& value) const { return {name, Type::f64, &value, 1}; }
  Field operator()(const std::string& text) const {
    return {name, Type::character, text.c_str(), std::ssize(text) + 1};
  }
  Field operator()(const Integers& list) const { return {name, Type::i64, list.data(), std::ssize(list)}; }
  Field operator()(const Reals& list) const { return {name, Type::f64, list.data(), std::ssize(list)}; }
  Field operator()(const WeightArray& array) const {
    return {name, array.type, array.bytes ? array.bytes->data() : nullptr, array.count};
  }
};

void check_known(const Definition& definition, const Field& field) {
  if (std::ranges::contains(definition.attributes, field.name, &Attribute::name)) return;
  const auto names = definition.attributes | std::views::transform(&Attribute::name);
  fail(ErrorKind::invalid_argument, "there is a field {:?}, expected one of {}", field.name, names);
}

}  // namespace

Attributes read_fields(const Definition& definition, std::span<const Field> fields) {
  for (const Field& field : fields) {
    check_known(definition, field);
    require(std::ranges::count(fields, field.name, &Field::name) == 1, "the field '{}' is given twice", field.name);
    require(field.count >= 0 && field.count <= kMaxCount, "the field '{}' has {} values, expected 0 to {}", field.name,
            field.count, kMaxCount);
    require(field.data != nullptr || field.count == 0, "the field '{}' is a null pointer", field.name);
  }
  Attributes attributes{definition.attributes, {}};
  for (const Attribute& attribute : definition.attributes) {
    Value& value = attributes.values.emplace_back(attribute.initial);
    const auto field = std::ranges::find(fields, attribute.name, &Field::name);
    require(field != fields.end() || !attribute.required, "the field '{}' is missing", attribute.name);
    if (field != fields.end()) std::visit([&](auto& held) { read(*field, held); }, value);
  }
  return attributes;
}

Field field_of(const Attribute& attribute, const Value& value) { return std::visit(FieldOf{attribute.name}, value); }

std::string signature(const Attributes& attributes) {
  std::string bytes;
  bytes.reserve(512);  // PyTorch's calls look their operator up by this.
  for (size_t i = 0; i < attributes.values.size(); ++i) {
    const Field field = field_of(attributes.declared[i], attributes.values[i]);
    const std::array<int64_t, 2> header{static_cast<int64_t>(field.type), field.count};
    bytes.append(reinterpret_cast<const char*>(header.data()), sizeof(header));
    if (field.count > 0 && !attributes.declared[i].holds_weights())
      bytes.append(static_cast<const char*>(field.data), field.count * size_of(field.type));
  }
  return bytes;
}

}  // namespace ttfuse::ops
