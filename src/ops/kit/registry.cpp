#include "ttfuse/ops/registry.hpp"

#include <algorithm>
#include <set>

#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

/// Names go into PyTorch's schemas.
void check_name(const Definition& definition, std::string_view name) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  require(!name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 && std::ranges::all_of(name, is_word),
          "{} has the name {:?}, expected letters, digits and underscores", definition.full_name(), name);
}

void check_arguments(const Definition& definition) {
  const std::string name = definition.full_name();
  std::set<std::string_view> taken{"tactic", "state", "state_key"};
  const auto take = [&](std::string_view argument) {
    check_name(definition, argument);
    require(taken.insert(argument).second, "{} has an input or attribute '{}', but that name is taken", name, argument);
  };
  for (const Input& input : definition.inputs) {
    take(input.name);
    require(input.optional || input.revision == 0, "{} adds the input '{}', expected it to be optional", name,
            input.name);
  }
  require(!definition.inputs.empty() && !definition.inputs[0].optional &&
              std::ranges::is_sorted(definition.inputs, {}, &Input::optional),
          "{} must start with a required input, and have its optional ones last", name);
  bool seen_default = false;
  for (const Attribute& attribute : definition.attributes) {
    take(attribute.name);
    require(!attribute.required || attribute.revision == 0, "{} adds the attribute '{}', expected it to have a default",
            name, attribute.name);
    if (attribute.holds_weights()) continue;
    require(!attribute.required || !seen_default, "{} has the required attribute '{}' after one with a default", name,
            attribute.name);
    seen_default = !attribute.required;
  }
}

void check_outputs(const Definition& definition) {
  const std::string name = definition.full_name();
  const size_t inputs = definition.inputs.size();
  require(!definition.outputs.empty() && !definition.combinations.empty(),
          "{} must have an output and a combination of formats", name);
  for (const Combination& combination : definition.combinations) {
    require(combination.size() == inputs + definition.outputs.size(),
            "{} has a combination of {} formats, expected one for each of its {} inputs and {} outputs", name,
            combination.size(), inputs, definition.outputs.size());
  }
  require(std::ranges::count(definition.outputs, true, &Output::announced) <= 1,
          "{} announces several outputs, expected at most one", name);
  for (const Output& output : definition.outputs) {
    if (!output.aliased_input) continue;
    require(*output.aliased_input < inputs && !definition.inputs[*output.aliased_input].optional &&
                std::ranges::count(definition.outputs, output.aliased_input, &Output::aliased_input) == 1,
            "{} has an output that aliases input {}, expected a required input that no other output aliases", name,
            *output.aliased_input);
  }
}

}  // namespace

std::vector<Combination> all_alike(size_t tensors, const std::vector<Type>& types, const std::vector<Layout>& layouts) {
  std::vector<Combination> combinations;
  for (const Type type : types) {
    for (const Layout layout : layouts) combinations.emplace_back(tensors, Format{type, layout});
  }
  return combinations;
}

Registry::Registry(std::initializer_list<Definition> definitions) {
  for (const Definition& definition : definitions) add(definition);
}

const Definition& Registry::add(Definition definition) {
  check_name(definition, definition.space);
  check_name(definition, definition.name);
  require(definition.create != nullptr, "{} has no create function", definition.full_name());
  check_arguments(definition);
  check_outputs(definition);
  require(!std::ranges::contains(definitions_, definition.full_name(), &Definition::full_name),
          "{} is already registered", definition.full_name());
  return definitions_.emplace_back(std::move(definition));
}

const Definition& Registry::find(std::string_view full_name) const {
  std::vector<std::string> names;
  for (const Definition& definition : definitions_) {
    if (names.emplace_back(definition.full_name()) == full_name) return definition;
  }
  fail(ErrorKind::invalid_argument, "there is no operator {:?}, expected one of {}", full_name, names);
}

}  // namespace ttfuse::ops
