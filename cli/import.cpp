#include "commands.hpp"
#include "io/import/settings.hpp"
#include "io/messages.hpp"
#include "options.hpp"
#include "report.hpp"

namespace ttfuse::cli {
namespace {

struct ImportArguments {
  std::filesystem::path file, output;
  ImportOptions options;
  bool json = false;
};

struct SettingOption {
  const char *setting, *value, *help;
};

constexpr std::array<SettingOption, 9> kSettingOptions{{
    {"in_modes", "N,N,...", "torch-mpo: the input modes"},
    {"out_modes", "N,N,...", "torch-mpo: the output modes"},
    {"in_features", "N", "loretta, tt-lora: the inputs. For other sources, a check"},
    {"out_features", "N", "loretta, tt-lora: the outputs. For other sources, a check"},
    {"alpha", "X", "tt-lora, lokr, peft-lokr: the adapter's alpha"},
    {"r", "N", "peft-lokr: the rank that divides alpha"},
    {"scale", "X", "loretta: the scale of a low-rank adapter"},
    {"prune_mask", "true|false", "comera: whether the gates apply"},
    {"threshold", "X", "comera: gates at or below it count as 0"},
}};

void add_setting(CLI::App& command, const SettingOption& option, std::vector<ImportSetting>& settings) {
  const auto append = [&option, &settings](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const size_t equals = text.rfind('=');
      settings.push_back(equals == std::string::npos
                             ? ImportSetting{option.setting, text}
                             : ImportSetting{option.setting, text.substr(equals + 1), text.substr(0, equals)});
    }
  };
  command.add_option_function<std::vector<std::string>>(importing::option_name(option.setting), append, option.help)
      ->allow_extra_args(false)
      ->option_text(option.value)
      ->group("What the tensors do not say, each as VALUE or, for some layers, as PATTERN=VALUE");
}

void print_report(const ImportArguments& arguments, const std::vector<ImportedLayer>& layers, size_t unchanged) {
  Json report{{"output", arguments.output.native()},
              {"source", arguments.options.source},
              {"layers", Json::array()},
              {"unchanged_tensors", unchanged}};
  std::vector<Row> rows{{"layer", "features", "modes", "dtype", "bias", "scale"}};
  for (const auto& [name, spec, scale] : layers) {
    report["layers"].emplace_back(Json{{"name", name}, {"scale", scale}}).update(json_of(spec));
    rows.emplace_back(row_of(name, spec)).push_back(fmt::format("{:g}", scale));
  }
  if (arguments.json) return print_json(report);
  print_table(rows, 5);
  fmt::println("\nwrote {} (layers: {}, unchanged tensors: {})", quote(arguments.output.native()), layers.size(),
               unchanged);
}

void import_file(const ImportArguments& arguments) {
  const ModelFiles model = read_model(arguments.file);
  const TensorFile file = model.merged();
  auto [tensors, unchanged, layers] = import_checkpoint(file, arguments.options);
  tensors.insert_range(unchanged);
  write_safetensors(arguments.output, tensors, file.metadata, model.paths());
  print_report(arguments, layers, unchanged.size());
}

}  // namespace

void add_import(CLI::App& app) {
  const auto arguments = std::make_shared<ImportArguments>();
  ImportOptions& options = arguments->options;
  CLI::App& command = *app.add_subcommand("import", "Convert another library's checkpoint");
  add_file_argument(command, arguments->file)
      ->required()
      ->description("A safetensors file or a folder. For .pt and .bin, use ttfuse.import_checkpoint");
  command.add_option("--from", options.source, fmt::to_string(fmt::join(import_sources(), ", ")))
      ->required()
      ->check(CLI::IsMember(import_sources()))
      ->option_text("SOURCE REQUIRED");
  command.add_option("--output", arguments->output, "The safetensors file to write")->required()->type_name("OUT");
  command.add_option("--skip", options.skip, "Layers to leave as they are")
      ->allow_extra_args(false)
      ->option_text("PATTERN");
  add_json_flag(command, arguments->json);
  for (const SettingOption& option : kSettingOptions) add_setting(command, option, options.settings);
  command.callback([arguments] { import_file(*arguments); });
}

}  // namespace ttfuse::cli
