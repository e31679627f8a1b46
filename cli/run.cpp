#include <strings.h>

#include "commands.hpp"
#include "io/mapped_file.hpp"
#include "io/messages.hpp"
#include "io/npy.hpp"
#include "io/output_file.hpp"
#include "io/safetensors_header.hpp"
#include "options.hpp"
#include "report.hpp"

namespace ttfuse::cli {
namespace {

/// Tokens go through in batches whose x and y together take about this much, so memory does not grow with the input.
constexpr size_t kBatchBytes = size_t{16} << 20;

struct RunArguments {
  std::filesystem::path file, input, output;
  std::optional<std::string> layer, ranks;
  int64_t tactic = kBestTactic;
  Call call;
  Placement placement;
  bool json = false;
};

bool is_npy(const std::filesystem::path& path) { return strcasecmp(path.extension().c_str(), ".npy") == 0; }

DType activation_dtype(const Tensor& x) {
  const DType dtype = x.float_dtype().value_or(DType::f64);
  require(dtype != DType::f64, "x has dtype {}, expected F32, F16 or BF16: in NumPy, save x.astype(numpy.float32)",
          x.dtype);
  return dtype;
}

/// Packed rows of x, and the rank of each if they have their own.
struct Rows {
  std::span<const std::byte> x, ranks;
};

Tensor read_tensor(const std::filesystem::path& path, std::string_view name) {
  return is_npy(path) ? read_npy(path) : read_safetensors(path).at(name);
}

/// Clamping keeps each rank's meaning: the whole layer above the largest bond, and a row of NaN below 1.
Tensor narrowed(const Tensor& ranks) {
  std::vector<std::byte> bytes(ranks.bytes.size() / 2);
  for (size_t at = 0; at < bytes.size(); at += sizeof(int32_t)) {
    const int32_t rank = std::clamp<int64_t>(read_value<int64_t>(ranks.bytes.subspan(2 * at)), 0, kMaxBond);
    std::memcpy(&bytes[at], &rank, sizeof rank);
  }
  return Tensor::owning("I32", ranks.shape, std::move(bytes));
}

Tensor read_ranks(const std::filesystem::path& path, const Tensor& x) {
  Tensor ranks = read_tensor(path, "ranks");
  const auto leading = std::span(x.shape).first(x.shape.size() - 1);
  within_file(path, [&] {
    require(ranks.dtype == "I32" || ranks.dtype == "I64", "ranks has dtype {}, expected I32 or I64", ranks.dtype);
    require(std::ranges::equal(ranks.shape, leading), "ranks has shape {}, expected {}, one for each token",
            ranks.shape, leading);
  });
  return ranks.dtype == "I64" ? narrowed(ranks) : ranks;
}

/// Appends to `output` the results of batches of `tokens`, and drops them from `rows`, until fewer are left.
void run_batches(const Layer& layer, const RunArguments& arguments, int64_t tokens, Rows& rows, OutputFile& output) {
  const Engine& engine = layer.engine();
  Call call = arguments.call;
  call.tokens = tokens;
  call.workspace_bytes = arguments.placement.max_workspace_bytes();
  call.rank_source = arguments.ranks ? RankSource::per_token : RankSource::host;
  const Plan plan = engine.plan(call, arguments.tactic);
  const size_t element = size_of(engine.dtype());
  const size_t x_bytes = tokens * engine.spec().shape.in_features() * element;
  // The CPU reads x where the file is mapped, and y is written out from where it is computed.
  const bool on_gpu = engine.device().is_cuda();
  const bool copies_x = on_gpu || reinterpret_cast<uintptr_t>(rows.x.data()) % element != 0;
  Buffer x(engine.device(), copies_x ? x_bytes : 0);
  Buffer ranks(engine.device(), arguments.ranks ? tokens * sizeof(int32_t) : 0);
  const Buffer y(engine.device(), tokens * engine.spec().shape.out_features() * element);
  const Buffer workspace(engine.device(), plan.workspace_bytes);
  std::vector<std::byte> host_y(on_gpu ? y.size() : 0);
  call.y = y.data();
  call.device_ranks = reinterpret_cast<const int32_t*>(ranks.data());
  call.workspace = workspace.data();
  call.workspace_bytes = workspace.size();
  for (; rows.x.size() >= x_bytes; rows = {rows.x.subspan(x_bytes), rows.ranks.subspan(ranks.size())}) {
    x.upload(rows.x.data());
    ranks.upload(rows.ranks.data());
    call.x = copies_x ? x.data() : rows.x.data();
    layer.run(plan, call);
    if (on_gpu) y.download(host_y.data());
    output.write({on_gpu ? host_y.data() : y.data(), y.size()});
  }
}

void run_rows(const Layer& layer, const RunArguments& arguments, Rows rows, OutputFile& output) {
  const Shape& shape = layer.engine().spec().shape;
  const size_t element = size_of(layer.engine().dtype());
  const size_t row_bytes = shape.in_features() * element;
  const size_t batch = std::max<size_t>(kBatchBytes / (row_bytes + shape.out_features() * element), 1);
  // The whole batches, and then what is left.
  while (!rows.x.empty()) {
    run_batches(layer, arguments, static_cast<int64_t>(std::min(batch, rows.x.size() / row_bytes)), rows, output);
  }
}

void run(const RunArguments& arguments) {
  const ModelFiles model = read_model(arguments.file);
  const OwnedWeights loaded = load_layer(model.merged(), arguments.layer);
  const Shape shape = loaded.weights().shape();
  Json rank;
  if (!arguments.ranks) rank = shape.active_rank(arguments.call.rank, loaded.weights().ranks);
  const Tensor x = read_tensor(arguments.input, "x");
  const DType dtype = within_file(arguments.input, [&] { return activation_dtype(x); });
  const int64_t tokens = within_file(arguments.input, [&] { return shape.tokens_of(x.shape); });
  const Tensor ranks = arguments.ranks ? read_ranks(*arguments.ranks, x) : Tensor{};

  Tensor y{x.dtype, x.shape};
  y.shape.back() = shape.out_features();
  const std::string header = within_file(arguments.output, [&] {
    return is_npy(arguments.output) ? npy_header(dtype, y.shape) : safetensors_header({{"y", y}});
  });
  std::vector<std::filesystem::path> inputs = model.paths();
  inputs.insert(inputs.end(), {arguments.input, arguments.ranks.value_or("")});
  OutputFile output(arguments.output, inputs);
  Options options = arguments.placement.options(dtype);
  options.device_ranks = arguments.ranks.has_value();
  options.threads = arguments.call.threads;
  const Layer layer(loaded.weights(), options);
  output.write(std::as_bytes(std::span(header)));
  run_rows(layer, arguments, {x.bytes, ranks.bytes}, output);
  output.commit();

  const std::string device = to_string(layer.engine().device());
  if (arguments.json) {
    return print_json({{"output", arguments.output.native()},
                       {"shape", y.shape},
                       {"dtype", to_string(dtype)},
                       {"tokens", tokens},
                       {"rank", rank},
                       {"device", device}});
  }
  fmt::println("wrote y, {} {}, to {} (rank {} on {})", to_string(dtype), y.shape, quote(arguments.output.native()),
               arguments.ranks ? "per token" : rank.dump(), device);
}

}  // namespace

void add_run(CLI::App& app) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("run", "Compute y = activation(x W^T + bias) from files");
  add_file_argument(command, arguments->file)->required();
  command.add_option("--input", arguments->input, "A safetensors file with a tensor x, or a .npy file")
      ->required()
      ->type_name("X");
  command.add_option("--output", arguments->output, "The file for y: .npy if it is so named, else safetensors")
      ->required()
      ->type_name("Y");
  add_layer_option(command, arguments->layer);
  CLI::Option* rank =
      command.add_option("--rank", arguments->call.rank, "The active rank (default: the full rank)")->type_name("N");
  command
      .add_option("--ranks", arguments->ranks,
                  "One rank a token: a safetensors file with a tensor ranks, or a .npy file")
      ->type_name("FILE")
      ->excludes(rank);
  const std::map<std::string, Activation> activations{
      {"none", Activation::none}, {"relu", Activation::relu}, {"gelu", Activation::gelu}, {"silu", Activation::silu}};
  add_choice(command, "--activation", arguments->call.activation, activations,
             "Applied after the bias (default: none)");
  arguments->placement.add_options(command);
  add_threads_option(command, arguments->call.threads);
  add_tactic_option(command, arguments->tactic);
  add_json_flag(command, arguments->json);
  command.callback([arguments] { run(*arguments); });
}

}  // namespace ttfuse::cli
