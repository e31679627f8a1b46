#include "commands.hpp"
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

struct Arguments {
  std::filesystem::path file, input, output;
  std::optional<std::string> layer;
  Call call;
  Placement placement;
  bool json = false;
};

bool is_npy(const std::filesystem::path& path) { return path.extension() == ".npy"; }

DType activation_dtype(const Tensor& x) {
  const DType dtype = x.float_dtype().value_or(DType::f64);
  require(dtype != DType::f64, "x has dtype {}, expected F32, F16 or BF16: in NumPy, save x.astype(numpy.float32)",
          x.dtype);
  return dtype;
}

/// Appends to `output` the results of `rows` of x, in batches of call.tokens, which divides their number.
void run_batches(const Layer& layer, Call call, size_t max_workspace_bytes, std::span<const std::byte> rows,
                 OutputFile& output) {
  const Engine& engine = layer.engine();
  const Plan plan = engine.plan(call.tokens, call.rank, max_workspace_bytes);
  const size_t column_bytes = call.tokens * size_of(engine.dtype());
  Buffer x(engine.device(), column_bytes * engine.spec().shape.in_features());
  const Buffer y(engine.device(), column_bytes * engine.spec().shape.out_features());
  const Buffer workspace(engine.device(), plan.workspace_bytes);
  std::vector<std::byte> result(y.size());
  call.x = x.data();
  call.y = y.data();
  call.workspace = workspace.data();
  call.workspace_bytes = workspace.size();
  for (; !rows.empty(); rows = rows.subspan(x.size())) {
    x.upload(rows.data());
    layer.run(plan, call);
    y.download(result.data());
    output.write(result);
  }
}

void run_rows(const Layer& layer, const Arguments& arguments, std::span<const std::byte> rows, OutputFile& output) {
  const Shape& shape = layer.engine().spec().shape;
  const size_t element = size_of(layer.engine().dtype());
  const size_t row_bytes = shape.in_features() * element;
  const size_t batch = std::max<size_t>(kBatchBytes / (row_bytes + shape.out_features() * element), 1);
  // The whole batches, and then what is left.
  while (!rows.empty()) {
    const size_t tokens = std::min(batch, rows.size() / row_bytes);
    const size_t bytes = rows.size() - rows.size() % (tokens * row_bytes);
    Call call = arguments.call;
    call.tokens = static_cast<int64_t>(tokens);
    run_batches(layer, call, arguments.placement.max_workspace_bytes(), rows.first(bytes), output);
    rows = rows.subspan(bytes);
  }
}

void run(const Arguments& arguments) {
  const OwnedWeights loaded = load_layer(read_safetensors(arguments.file), arguments.layer);
  const Shape shape = loaded.weights().shape();
  const int64_t rank = shape.active_rank(arguments.call.rank, loaded.weights().ranks);
  const Tensor x = is_npy(arguments.input) ? read_npy(arguments.input) : read_safetensors(arguments.input).at("x");
  const DType dtype = within_file(arguments.input, [&] { return activation_dtype(x); });
  const int64_t tokens = within_file(arguments.input, [&] { return shape.tokens_of(x.shape); });

  Tensor y{x.dtype, x.shape};
  y.shape.back() = shape.out_features();
  const std::string header = within_file(arguments.output, [&] {
    return is_npy(arguments.output) ? npy_header(dtype, y.shape) : safetensors_header({{"y", y}});
  });
  OutputFile output(arguments.output, std::array{arguments.file, arguments.input});
  const Layer layer(loaded.weights(), {arguments.placement.device(), dtype});
  output.write(std::as_bytes(std::span(header)));
  run_rows(layer, arguments, x.bytes, output);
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
               rank, device);
}

}  // namespace

void add_run(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("run", "Compute y = activation(x W^T + bias) from files");
  command.add_option("FILE", arguments->file, "A safetensors file with the layer")->required()->type_name("");
  command.add_option("--input", arguments->input, "A safetensors file with a tensor x, or a .npy file")
      ->required()
      ->type_name("X");
  command.add_option("--output", arguments->output, "The file for y: .npy if it is so named, else safetensors")
      ->required()
      ->type_name("Y");
  add_layer_option(command, arguments->layer);
  command.add_option("--rank", arguments->call.rank, "The active rank (default: the full rank)")->type_name("N");
  const std::map<std::string, Activation> activations{
      {"none", Activation::none}, {"relu", Activation::relu}, {"gelu", Activation::gelu}, {"silu", Activation::silu}};
  add_choice(command, "--activation", arguments->call.activation, activations,
             "Applied after the bias (default: none)");
  arguments->placement.add_options(command);
  add_threads_option(command, arguments->call.threads);
  add_json_flag(command, arguments->json);
  command.callback([arguments] { run(*arguments); });
}

}  // namespace ttfuse::cli
