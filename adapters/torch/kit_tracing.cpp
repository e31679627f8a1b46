// The shape function for fake tensors. python/ttfuse/_kit.py is the other side of this JSON.
#include <nlohmann/json.hpp>

#include "kit_calls.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::pytorch {
namespace {

using Json = nlohmann::json;

ops::Type type_named(const std::string& name) {
  for (auto type = ops::Type::f32; type != ops::Type::character; type = ops::Type(static_cast<int>(type) + 1)) {
    if (to_string(type) == name) return type;
  }
  fail(ErrorKind::invalid_argument, "an input has dtype {}, which no operator of the kit takes", name);
}

/// A number, or a list of the kind, its number and its operands.
Json formula_of(const ops::Dim& dim) {
  constexpr std::array kNames{"number",    "symbol",   "counted", "sum", "difference", "product",
                              "floor_div", "ceil_div", "min",     "max", "equal",      "less"};
  if (dim.known()) return dim.number();
  Json formula = Json::array({kNames.at(static_cast<size_t>(dim.kind())), dim.number()});
  if (dim.kind() != ops::Dim::Kind::symbol) {
    formula.push_back(formula_of(dim.left()));
    formula.push_back(formula_of(dim.right()));
  }
  return formula;
}

}  // namespace

void trace_outputs(const ops::Definition& definition, const Arguments& arguments, StableIValue* stack) {
  ops::Descriptions inputs;
  int64_t symbols = 0;
  for (const Json& given : Json::parse(arguments.described_inputs)) {
    const auto layout = given.at("channels_last") ? ops::Layout::channels_last : ops::Layout::linear;
    inputs.push_back({type_named(given.at("dtype")), {}, layout});
    for (const Json& size : given.at("shape"))
      inputs.back().dims.push_back(size.is_null() ? ops::Dim::symbol(symbols++) : ops::Dim(size.get<int64_t>()));
  }
  require(inputs.size() <= definition.inputs.size(), "there are {} inputs, expected at most {}", inputs.size(),
          definition.inputs.size());
  choose_layouts(definition, inputs);
  const ops::Descriptions outputs = ops::describe_outputs(definition, *definition.create(arguments.attributes), inputs);

  Json results = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (definition.outputs[i].aliased_input) continue;
    Json shape = Json::array();
    for (const ops::Dim& dim : outputs[i].dims) shape.push_back(formula_of(dim));
    results.push_back({{"dtype", to_string(outputs[i].type)},
                       {"shape", shape},
                       {"channels_last", outputs[i].layout == ops::Layout::channels_last}});
  }
  stack[0] = torch::stable::detail::from(results.dump());
}

}  // namespace ttfuse::pytorch
