#include "ttfuse/quantize.hpp"

#include "commands.hpp"
#include "io/messages.hpp"
#include "options.hpp"
#include "report.hpp"

namespace ttfuse::cli {
namespace {

struct QuantizeArguments {
  std::filesystem::path file, output;
  std::optional<std::string> layer;
  Format format = {};
  bool json = false;
};

Json json_of(const QuantizedLayer& layer) {
  Json json{{"name", layer.name},
            {"error", layer.errors.back().error},
            {"bytes_before", layer.bytes_before},
            {"bytes_after", layer.bytes_after}};
  for (const auto [rank, error] : layer.errors) json["errors"].push_back({{"rank", rank}, {"error", error}});
  json.update(cli::json_of(layer.spec));
  return json;
}

void print_report(const QuantizeArguments& arguments, const std::vector<QuantizedLayer>& layers, size_t unchanged) {
  Json report{{"output", arguments.output.native()},
              {"format", to_string(arguments.format)},
              {"layers", Json::array()},
              {"unchanged_tensors", unchanged}};
  std::vector<Row> rows{
      {"layer", "features", "modes", "dtype", "bias", "before", "after", "error", "worst", "at rank"}};
  for (const QuantizedLayer& layer : layers) {
    report["layers"].push_back(json_of(layer));
    const RankError worst = std::ranges::max(layer.errors, {}, &RankError::error);
    Row& row = rows.emplace_back(row_of(layer.name, layer.spec));
    row.insert(row.end(), {format_bytes(layer.bytes_before), format_bytes(layer.bytes_after),
                           fmt::format("{:.2e}", layer.errors.back().error), fmt::format("{:.2e}", worst.error),
                           fmt::to_string(worst.rank)});
  }
  if (arguments.json) return print_json(report);
  print_table(rows, 5);
  fmt::println("\nwrote {} ({} layers: {}, unchanged tensors: {})", quote(arguments.output.native()),
               to_string(arguments.format), layers.size(), unchanged);
}

void quantize_file(const QuantizeArguments& arguments) {
  const ModelFiles model = read_model(arguments.file);
  const TensorFile file = model.merged();
  auto [tensors, unchanged, layers] = quantize_checkpoint(file, arguments.format, arguments.layer);
  tensors.insert_range(unchanged);
  write_safetensors(arguments.output, tensors, file.metadata, model.paths());
  print_report(arguments, layers, unchanged.size());
}

}  // namespace

void add_quantize(CLI::App& app) {
  const auto arguments = std::make_shared<QuantizeArguments>();
  CLI::App& command = *app.add_subcommand("quantize", "Store a file's layers in 8 or 4 bits, and report the error");
  add_file_argument(command, arguments->file)->required();
  std::map<std::string, Format> formats;
  for (const Format format : kFormats) formats.emplace(to_string(format), format);
  add_choice(command, "--format", arguments->format, formats, "Required. int8 is the most exact, nvfp4 the smallest")
      ->required();
  command.add_option("--output", arguments->output, "The safetensors file to write")->required()->type_name("OUT");
  add_layer_option(command, arguments->layer)->description("Only this layer (default: all)");
  add_json_flag(command, arguments->json);
  command.callback([arguments] { quantize_file(*arguments); });
}

}  // namespace ttfuse::cli
