#include "kit_arguments.hpp"
#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

using Kind = Parameter::Kind;

struct DefaultText {
  std::string operator()(double value) const { return fmt::format("{:#}", value); }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(const std::string& text) const { return fmt::format("{:?}", text); }
  std::string operator()(const ops::Integers& list) const { return fmt::format("{}", list); }
  std::string operator()(const ops::Reals& list) const { return fmt::format("{::#}", list); }
  std::string operator()(const ops::WeightArray& /*weights*/) const { return "None"; }
};

std::string attribute_text(const ops::Attribute& attribute) {
  constexpr std::array kTypes{"int", "float", "str", "int[]", "float[]"};  // In the order of ops::Value.
  const std::string text = fmt::format("{} {}", kTypes.at(attribute.initial.index()), attribute.name);
  return attribute.required ? text : text + "=" + std::visit(DefaultText{}, attribute.initial);
}

std::string tensor_text(const std::string& name, bool optional, int revision) {
  return fmt::format("Tensor{} {}{}", optional ? "?" : "", name, revision > 0 ? "=None" : "");
}

std::string input_text(const ops::Definition& definition, size_t index, Entry entry) {
  const ops::Input& input = definition.inputs[index];
  if (entry == Entry::run && std::ranges::contains(definition.outputs, index, &ops::Output::aliased_input))
    return fmt::format("Tensor(a{}!) {}", index, input.name);
  return tensor_text(input.name, input.optional, input.revision);
}

std::string parameter_text(const ops::Definition& definition, Parameter parameter, Entry entry) {
  if (parameter.kind == Kind::input) return input_text(definition, parameter.index, entry);
  if (parameter.kind == Kind::described_inputs) return "str " + definition.inputs[0].name;
  if (parameter.kind == Kind::state) return "Tensor state, int[] state_key";
  if (parameter.kind == Kind::tactic) return "*, int tactic=0";
  const ops::Attribute& attribute = definition.attributes[parameter.index];
  return attribute.holds_weights() ? tensor_text(attribute.name, !attribute.required, attribute.revision)
                                   : attribute_text(attribute);
}

int revision_of(const ops::Definition& definition, Parameter parameter) {
  if (parameter.kind == Kind::input) return definition.inputs[parameter.index].revision;
  const bool is_attribute = parameter.kind == Kind::weights || parameter.kind == Kind::attribute;
  return is_attribute ? definition.attributes[parameter.index].revision : 0;
}

std::string results_text(const ops::Definition& definition, Entry entry) {
  if (entry == Entry::prepare) return "Tensor, int[]";
  if (entry != Entry::run) return entry == Entry::tactics ? "int[]" : "str";
  // PyTorch cannot compile a custom operator that returns an input, so an aliasing output is only a mutation.
  const auto fresh = std::ranges::count(definition.outputs, std::optional<size_t>{}, &ops::Output::aliased_input);
  return fmt::format("{}", fmt::join(std::vector<std::string>(fresh, "Tensor"), ", "));
}

}  // namespace

bool has_weights(const ops::Definition& definition) {
  return std::ranges::any_of(definition.attributes, &ops::Attribute::holds_weights);
}

std::string name_of(const ops::Definition& definition, Entry entry) {
  constexpr std::array kSuffixes{"", "_prepare", "_tactics", "_outputs"};
  return definition.name + kSuffixes.at(static_cast<size_t>(entry));
}

std::vector<Parameter> parameters_of(const ops::Definition& definition, Entry entry) {
  std::vector<Parameter> parameters;
  parameters.reserve(definition.inputs.size());
  for (size_t i = 0; i < definition.inputs.size(); ++i) parameters.push_back({Kind::input, i});
  if (entry == Entry::outputs) parameters = {{Kind::described_inputs}};
  if (entry != Entry::prepare && has_weights(definition)) parameters.push_back({Kind::state});
  for (size_t i = 0; i < definition.attributes.size(); ++i) {
    const bool holds_weights = definition.attributes[i].holds_weights();
    if (!holds_weights || entry == Entry::prepare)
      parameters.push_back({holds_weights ? Kind::weights : Kind::attribute, i});
  }
  std::ranges::stable_sort(parameters, {},
                           [&](Parameter each) { return std::pair(revision_of(definition, each), each.kind); });
  if (entry == Entry::run) parameters.push_back({Kind::tactic});
  return parameters;
}

std::string schema_of(const ops::Definition& definition, Entry entry) {
  std::vector<std::string> arguments;
  for (const Parameter parameter : parameters_of(definition, entry))
    arguments.push_back(parameter_text(definition, parameter, entry));
  return fmt::format("{}({}) -> ({})", name_of(definition, entry), fmt::join(arguments, ", "),
                     results_text(definition, entry));
}

}  // namespace ttfuse::pytorch
