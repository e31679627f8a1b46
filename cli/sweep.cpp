#include "sweep.hpp"

#include "io/messages.hpp"
#include "tt/random_values.hpp"

namespace ttfuse::cli {
namespace {

int64_t features_of(std::string_view side, std::optional<int64_t> features, const std::vector<int64_t>& modes) {
  if (features) return *features;
  if (modes.empty()) throw CLI::RequiredError(fmt::format("A FILE, --shapes, or --{0}-features or --{0}-modes,", side));
  int64_t product = 1;
  for (const int64_t mode : modes) {
    require(mode >= 1 && mode <= kMaxFeatures / product,
            "--{}-modes are {}, expected each to be at least 1 and their product at most {}", side, modes,
            kMaxFeatures);
    product *= mode;
  }
  return product;
}

}  // namespace

OwnedWeights random_weights(const LayerSpec& spec) {
  return {spec, [&](std::optional<size_t> k) {
            if (!k) return random_values(spec.shape.out_features(), spec.core_dtype, 1, kMaxCores);
            const CoreShape& core = spec.shape.cores()[*k];
            return random_values(core.elements(), spec.core_dtype, neutral_deviation(core), *k);
          }};
}

void Sweep::add_options(CLI::App& command) {
  CLI::Option* file = add_file_argument(command, file_);
  add_layer_option(command, layer_)->needs(file)->option_text("NAME");
  CLI::Option* shapes = command.add_option("--shapes", shape_list_, "A table of shapes, in place of a FILE");
  shapes->excludes(file)->option_text("CSV");
  add_list(command, "--tokens", tokens_, "Token counts (default: the table's, or 1,16,256, and 4096 on a GPU)");
  add_list(command, "--rank", ranks_, "Active ranks (default: the declared ranks, or the full rank)");
  const std::map<std::string, DType> dtypes{
      {"float32", DType::f32}, {"float16", DType::f16}, {"bfloat16", DType::bf16}};
  add_choice(command, "--dtype", dtype_, dtypes,
             "The type of x and y (default: the cores'; for a shape, bfloat16 on a GPU and float32 on the CPU)");
  placement_.add_options(command);
  add_json_flag(command, json_);

  CLI::Option* max_rank = command.add_option("--max-rank", max_rank_, "The largest bond (default: 16)");
  for (CLI::Option* option :
       {max_rank->option_text("N"), command.add_option("--in-features", in_features_, "Inputs")->option_text("N"),
        command.add_option("--out-features", out_features_, "Outputs")->option_text("N"),
        add_list(command, "--in-modes", in_modes_, "Input modes (default: chosen from the features)"),
        add_list(command, "--out-modes", out_modes_, "Output modes (default: chosen from the features)"),
        add_list(command, "--bonds", bonds_, "Each inner bond, in place of --max-rank")->excludes(max_rank)}) {
    option->excludes(file, shapes)->group("A SHAPE, IN PLACE OF A FILE");
  }
  file->option_text(" ");
}

Sweep Sweep::of_row(const ListedShape& row) const {
  Sweep sweep = *this;
  sweep.listed_ = row.shape;
  if (tokens_.empty()) sweep.tokens_ = row.tokens;
  return sweep;
}

void Sweep::report_each(const std::function<Json(const Sweep&)>& report) const {
  Json whole;
  if (!shape_list_) whole = report(*this);
  const std::vector<ListedShape> rows = shape_list_ ? read_shape_list(*shape_list_) : std::vector<ListedShape>();
  for (const ListedShape& row : rows) {
    if (!json_) fmt::println("{}name    {}", &row == rows.data() ? "" : "\n", row.name);
    const Json part = within("layer " + quote(row.name), [&] { return report(of_row(row)); });
    if (json_) whole["layers"].emplace_back(Json{{"name", row.name}}).update(part);
  }
  if (json_) print_json(whole);
}

Shape Sweep::given_shape() const {
  if (listed_) return *listed_;
  const int64_t in_features = features_of("in", in_features_, in_modes_);
  const int64_t out_features = features_of("out", out_features_, out_modes_);
  const Shape chosen = choose_shape(in_features, out_features, max_rank_, in_modes_, out_modes_);
  return bonds_.empty() ? chosen : Shape(chosen.in_modes(), chosen.out_modes(), bonds_);
}

LayerSpec Sweep::spec() const {
  if (file_) return find_layer(read_model(*file_).merged(), layer_).spec;
  return {given_shape(), dtype_.value_or(placement_.device().is_cuda() ? DType::bf16 : DType::f32)};
}

OwnedWeights Sweep::weights() const {
  return file_ ? load_layer(read_model(*file_).merged(), layer_) : random_weights(spec());
}

std::vector<Call> Sweep::cases(const Engine& engine) const {
  std::vector<int64_t> token_counts = tokens_.empty() ? std::vector<int64_t>{1, 16, 256} : tokens_;
  if (tokens_.empty() && engine.device().is_cuda()) token_counts.push_back(4096);
  std::vector<int64_t> ranks = ranks_.empty() ? engine.spec().ranks : ranks_;
  if (ranks.empty()) ranks.push_back(kFullRank);

  std::vector<Call> cases;
  for (const int64_t tokens : token_counts) {
    for (const int64_t rank : ranks)
      cases.push_back({.tokens = tokens, .rank = rank, .workspace_bytes = placement_.max_workspace_bytes()});
  }
  return cases;
}

}  // namespace ttfuse::cli
