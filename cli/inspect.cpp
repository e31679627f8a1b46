#include "commands.hpp"
#include "io/messages.hpp"
#include "options.hpp"
#include "report.hpp"

namespace ttfuse::cli {
namespace {

struct InspectArguments {
  std::string file;
  std::optional<std::string> layer;
  bool json = false;
};

void print_layers(const std::vector<StoredLayer>& layers) {
  constexpr size_t kDTypeColumn = 3;
  if (layers.empty()) return fmt::println("no layers");
  std::vector<Row> rows{{"layer", "features", "modes", "dtype", "bias", "ranks", "parameters", "of dense"}};
  for (const StoredLayer& layer : layers) {
    const auto& [shape, dtype, has_bias, ranks] = layer.spec;
    const auto dense = static_cast<double>(shape.in_features() * shape.out_features());
    Row& row = rows.emplace_back(row_of(layer.name, layer.spec));
    if (layer.format) row[kDTypeColumn] = fmt::format("{} of {}", to_string(*layer.format), to_string(dtype));
    row.push_back(ranks.empty() ? "any" : fmt::to_string(fmt::join(ranks, ",")));
    row.push_back(fmt::to_string(shape.parameters()));
    row.push_back(fmt::format("{:.2f}%", 100 * static_cast<double>(shape.parameters()) / dense));
  }
  print_table(rows, 6);
}

void print_text(const std::vector<StoredLayer>& layers, const TensorFile& rest) {
  print_layers(layers);
  std::vector<Row> tensors{{"tensor", "dtype", "shape", "size"}};
  for (const auto& [name, tensor] : rest.tensors) {
    tensors.push_back({printable(name), tensor.dtype, fmt::to_string(tensor.shape), format_bytes(tensor.bytes.size())});
  }
  std::vector<Row> metadata{{"metadata", "value"}};
  for (const auto& [key, value] : rest.metadata) metadata.push_back({printable(key), printable(value)});
  for (const std::vector<Row>& table : {tensors, metadata}) {
    if (table.size() == 1) continue;
    fmt::println("");
    print_table(table, 3);
  }
}

Json json_report(const std::vector<StoredLayer>& layers, const TensorFile& rest) {
  Json report{{"layers", Json::array()}, {"tensors", Json::array()}, {"metadata", rest.metadata}};
  for (const StoredLayer& layer : layers) {
    const Json format = layer.format ? Json(to_string(*layer.format)) : Json();
    report["layers"].emplace_back(Json{{"name", layer.name}, {"format", format}}).update(json_of(layer.spec));
  }
  for (const auto& [name, tensor] : rest.tensors) {
    report["tensors"].push_back(
        {{"name", name}, {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"bytes", tensor.bytes.size()}});
  }
  return report;
}

void inspect(const InspectArguments& arguments) {
  TensorFile file = read_model(arguments.file).merged();
  const auto layers = arguments.layer ? std::vector{find_layer(file, arguments.layer)} : list_layers(file);
  if (arguments.layer) file.tensors.clear();
  for (const StoredLayer& layer : layers) {
    for (const std::string& name : layer.tensor_names) file.tensors.erase(name);
  }
  arguments.json ? print_json(json_report(layers, file)) : print_text(layers, file);
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto arguments = std::make_shared<InspectArguments>();
  CLI::App& command = *app.add_subcommand("inspect", "List a file's layers, other tensors and metadata");
  add_file_argument(command, arguments->file)->required();
  add_layer_option(command, arguments->layer)->description("Show only this layer");
  add_json_flag(command, arguments->json);
  command.callback([arguments] { inspect(*arguments); });
}

}  // namespace ttfuse::cli
