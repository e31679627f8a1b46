#include "ttfuse/compress.hpp"

#include <malloc.h>
#include <unistd.h>

#include "commands.hpp"
#include "io/messages.hpp"
#include "report.hpp"
#include "sweep.hpp"
#include "trial.hpp"

namespace ttfuse::cli {
namespace {

struct CompressArguments {
  std::filesystem::path file, output;
  CompressOptions options;
  Placement placement;
  bool json = false;
};

/// A bar on a terminal's last line, which is gone afterwards.
void show_progress(double done, std::string_view layer) {
  constexpr size_t kBar = 30;
  constexpr size_t kName = 40;
  fmt::print(stderr, "\r\x1b[K");
  if (done >= 1) return;
  const std::string name = printable(std::string(layer));
  fmt::print(stderr, "[{:<{}}] {:3.0f}% {}", std::string(static_cast<size_t>(done * kBar), '#'), kBar, 100 * done,
             name.substr(name.size() - std::min(name.size(), kName)));
}

/// Times each shape once. Values do not change the time, so random ones stand in.
class Timings {
 public:
  explicit Timings(const CompressArguments& arguments) : arguments_(arguments) {}

  double us(const Shape& shape, DType dtype) {
    const auto [entry, is_new] = known_.try_emplace({to_string(shape), dtype});
    if (!is_new) return entry->second;
    const DecomposeOptions& options = arguments_.options.decomposition;
    const Layer layer(random_weights({shape, dtype}).weights(), arguments_.placement.options({}));
    const Plan plan = layer.engine().plan(options.tokens, kFullRank, arguments_.placement.max_workspace_bytes());
    return entry->second = Trial(layer.engine(), options.tokens, options.threads).time_us(layer, plan);
  }

 private:
  const CompressArguments& arguments_;
  std::map<std::pair<std::string, DType>, double> known_;
};

void print_report(const CompressArguments& arguments, const CompressReport& report) {
  const DecomposeOptions& options = arguments.options.decomposition;
  Timings timings(arguments);
  Json layers = Json::array();
  std::vector<Row> rows{{"layer", "features", "result", "error", "of dense", "us", "dense us"}};
  int replaced = 0;
  int slower = 0;
  for (const CompressedLayer& layer : report.layers) {
    const int64_t dense = layer.in_features * layer.out_features;
    Json& entry = layers.emplace_back(Json{{"name", layer.name},
                                           {"replaced", layer.spec.has_value()},
                                           {"in_features", layer.in_features},
                                           {"out_features", layer.out_features},
                                           {"transposed", layer.transposed},
                                           {"dense_parameters", dense},
                                           {"parameters", dense},
                                           {"error", layer.error}});
    Row& row =
        rows.emplace_back(Row{printable(layer.name), fmt::format("{} -> {}", layer.in_features, layer.out_features)});
    if (!layer.spec) {
      entry["reason"] = layer.reason;
      row.push_back("dense: " + layer.reason);
      continue;
    }
    ++replaced;
    const auto& [shape, dtype] = std::tie(layer.spec->shape, layer.spec->core_dtype);
    const double us = timings.us(shape, dtype);
    const double dense_us = timings.us(Shape({{1, layer.out_features, layer.in_features, 1}}), dtype);
    slower += us > dense_us ? 1 : 0;
    entry.update(json_of(*layer.spec));
    entry.update({{"us", us}, {"dense_us", dense_us}});
    row.insert(row.end(),
               {to_string(shape), fmt::format("{:.2g}", layer.error),
                fmt::format("{:.2f}%", 100 * static_cast<double>(shape.parameters()) / static_cast<double>(dense)),
                fmt::format("{:.1f}", us), fmt::format("{:.1f}", dense_us)});
  }
  if (arguments.json) {
    return print_json({{"output", arguments.output.native()},
                       {"layers", layers},
                       {"bytes_before", report.bytes_before},
                       {"bytes_after", report.bytes_after},
                       {"left_out", report.left_out},
                       {"tokens", options.tokens},
                       {"device", to_string(options.device)}});
  }
  print_table(rows, 3);
  fmt::println("\nwrote {}: {} of {} matrices replaced, {} -> {}", quote(arguments.output.native()), replaced,
               report.layers.size(), format_bytes(report.bytes_before), format_bytes(report.bytes_after));
  if (replaced > 0) {
    fmt::println("Slower than dense, for --tokens {} on {}: {} of them.", options.tokens, to_string(options.device),
                 slower);
  }
  if (!report.left_out.empty()) fmt::println("Not copied: {}", quote_names(report.left_out));
  const auto is_rough = [](const CompressedLayer& layer) { return layer.error > kDefaultMaxError; };
  if (const auto rough = std::ranges::count_if(report.layers, is_rough); rough > 0) {
    fmt::println("Warning: the error is above {} in {} of them, which can ruin a model. Measure its loss.",
                 kDefaultMaxError, rough);
  }
}

void compress(CompressArguments arguments) {
  // Otherwise freed matrices of up to 32 MiB stay with the process, and add to its peak.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  arguments.options.decomposition.device = arguments.placement.device();
  if (isatty(STDERR_FILENO) != 0) arguments.options.progress = show_progress;
  print_report(arguments, compress_model(arguments.file, arguments.output, arguments.options));
}

}  // namespace

void add_compress(CLI::App& app) {
  const auto arguments = std::make_shared<CompressArguments>();
  CompressOptions& options = arguments->options;
  DecomposeOptions& decomposition = options.decomposition;
  CLI::App& command = *app.add_subcommand("compress", "Replace a model's dense layers where little is lost");
  add_file_argument(command, arguments->file)->required();
  command.add_option("--output", arguments->output, "The file to write, or for a folder a new folder")
      ->required()
      ->type_name("OUT");
  command.add_option("--max-error", decomposition.limits.max_error, "Each layer's relative error (default: 0.05)")
      ->type_name("E");
  command.add_option("--rank", decomposition.limits.max_rank, "Force this largest bond, whatever the error")
      ->type_name("N");
  command.add_option("--size", decomposition.limits.max_size, "Force this share of each layer, whatever the error")
      ->type_name("SHARE");
  add_list(command, "--in-modes", decomposition.in_modes, "Input modes (default: searched for)");
  add_list(command, "--out-modes", decomposition.out_modes, "Output modes (default: searched for)");
  const auto add_patterns = [&](const char* name, std::vector<std::string>& patterns, const char* help) {
    command.add_option(name, patterns, help)->allow_extra_args(false)->option_text("PATTERN");
  };
  add_patterns("--layer", options.only, "Replace only these layers");
  add_patterns("--skip", options.skip, "Layers to leave as they are");
  add_patterns("--transposed", options.transposed, "Layers stored as inputs x outputs, besides GPT-2's");
  command.add_option("--tokens", decomposition.tokens, "The size of the calls to choose for and time (default: 1)")
      ->type_name("N");
  arguments->placement.add_options(command);
  add_threads_option(command, decomposition.threads);
  add_json_flag(command, arguments->json);
  command.callback([arguments] { compress(*arguments); });
}

}  // namespace ttfuse::cli
