#include "kit_arguments.hpp"
#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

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

std::string input_text(const ops::Definition& definition, size_t index, Entry entry) {
  const ops::Input& input = definition.inputs[index];
  if (entry == Entry::run && std::ranges::count(definition.outputs, index, &ops::Output::aliased_input) > 0)
    return fmt::format("Tensor(a{}!) {}", index, input.name);
  return fmt::format("Tensor{} {}", input.optional ? "?" : "", input.name);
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

std::string schema_of(const ops::Definition& definition, Entry entry) {
  std::vector<std::string> arguments;
  for (size_t i = 0; i < definition.inputs.size(); ++i) arguments.push_back(input_text(definition, i, entry));
  if (entry == Entry::outputs) arguments = {"str " + definition.inputs[0].name};
  if (entry != Entry::prepare && has_weights(definition)) arguments.emplace_back("Tensor state, int[] state_key");
  for (const ops::Attribute& attribute : definition.attributes) {
    if (entry == Entry::prepare && attribute.holds_weights())
      arguments.push_back(fmt::format("Tensor{} {}", attribute.required ? "" : "?", attribute.name));
  }
  for (const ops::Attribute& attribute : definition.attributes) {
    if (!attribute.holds_weights()) arguments.push_back(attribute_text(attribute));
  }
  if (entry == Entry::run) arguments.emplace_back("*, int tactic=0");
  return fmt::format("{}({}) -> ({})", name_of(definition, entry), fmt::join(arguments, ", "),
                     results_text(definition, entry));
}

}  // namespace ttfuse::pytorch
