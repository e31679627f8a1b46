#include "kit_tracing.hpp"

#include <nlohmann/json.hpp>

#include "tt/check.hpp"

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

ops::Descriptions parse_descriptions(const std::string& json) {
  ops::Descriptions inputs;
  int64_t symbols = 0;
  for (const Json& given : Json::parse(json)) {
    ops::Description& input = inputs.emplace_back(ops::Description{ops::Type::absent, {}});
    if (given.is_null()) continue;
    input.type = type_named(given.at("dtype"));
    input.layout = given.at("channels_last") ? ops::Layout::channels_last : ops::Layout::linear;
    for (const Json& size : given.at("shape"))
      input.dims.push_back(size.is_null() ? ops::Dim::symbol(symbols++) : ops::Dim(size.get<int64_t>()));
  }
  return inputs;
}

std::string json_of(const ops::Descriptions& outputs) {
  Json results = Json::array();
  for (const ops::Description& output : outputs) {
    Json shape = Json::array();
    for (const ops::Dim& dim : output.dims) shape.push_back(formula_of(dim));
    results.push_back({{"dtype", to_string(output.type)},
                       {"shape", shape},
                       {"channels_last", output.layout == ops::Layout::channels_last}});
  }
  return results.dump();
}

}  // namespace ttfuse::pytorch
