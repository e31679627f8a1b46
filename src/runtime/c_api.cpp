#include "runtime/c_boundary.hpp"
#include "ttfuse/ttfuse.hpp"

struct ttfuse_layer : ttfuse::Layer {
  using Layer::Layer;
};

namespace {

using namespace ttfuse;
using namespace ttfuse::c_api;

static_assert(TTFUSE_FULL_RANK == kFullRank && TTFUSE_ANY_WORKSPACE == kAnyWorkspace);
static_assert(TTFUSE_WORKSPACE_ALIGNMENT == kWorkspaceAlignment && TTFUSE_BEST_TACTIC == kBestTactic);

// In the order of the values that they are looked up by.
constexpr std::array kActivations{Activation::none, Activation::relu, Activation::gelu, Activation::silu};
constexpr std::array kRankSources{RankSource::host, RankSource::device, RankSource::per_token};
constexpr std::array<std::optional<Format>, 4> kComputes{std::nullopt, Format::fp8_e4m3, Format::int8, Format::nvfp4};

template <class T>
std::span<const T> checked_list(const T* items, size_t count, size_t limit, std::string_view name) {
  require(count <= limit, "there are {} {}, but the limit is {}", count, name, limit);
  return {count == 0 ? nullptr : &checked(items, name), count};
}

Options to_options(const ttfuse_options* given) {
  if (given == nullptr) return {};
  Options options{to_device(given->device)};
  if (given->dtype != TTFUSE_DEFAULT_DTYPE) options.dtype = to_dtype(given->dtype);
  if (given->max_resident_bytes > 0) options.max_resident_bytes = given->max_resident_bytes;
  options.device_ranks = given->device_ranks != 0;
  options.compute = from_code(kComputes, given->compute, "compute");
  return options;
}

Weights to_weights(const ttfuse_weights& given) {
  const auto ranks = checked_list(given.ranks, given.rank_count, kMaxBond, "ranks");
  const auto cores = checked_list(given.cores, given.core_count, kMaxCores, "cores");
  std::vector<CoreShape> shapes(cores.size());
  std::ranges::transform(cores, shapes.begin(), [](const ttfuse_core& core) {
    return CoreShape{core.shape[0], core.shape[1], core.shape[2], core.shape[3]};
  });
  // Checked before any stride is worked out from them.
  const Shape shape(shapes);
  Weights weights{{}, to_dtype(given.dtype), given.bias, {ranks.begin(), ranks.end()}, to_device(given.device)};
  for (size_t k = 0; k < cores.size(); ++k) {
    CoreView& view = weights.cores.emplace_back(CoreView::contiguous(cores[k].data, shape.cores()[k]));
    if (std::ranges::count(cores[k].strides, 0) < 4) view.strides = std::to_array(cores[k].strides);
  }
  return weights;
}

Call to_call(const ttfuse_call* call, const QuantizedInput* quantized_x = nullptr) {
  const ttfuse_call& given = checked(call, "call");
  return {.x = given.x,
          .y = given.y,
          .tokens = given.tokens,
          .rank = given.rank,
          .x_stride = given.x_stride,
          .activation = from_code(kActivations, given.activation, "activation"),
          .residual = given.residual,
          .workspace = given.workspace,
          .workspace_bytes = given.workspace_bytes,
          .stream = given.stream,
          .threads = to_threads(given.threads),
          .rank_source = from_code(kRankSources, given.rank_source, "rank_source"),
          .device_ranks = given.device_ranks,
          .quantized_x = quantized_x};
}

const char* text_of(const Plan& plan) {
  thread_local std::string latest;
  latest = to_string(plan);
  return latest.c_str();
}

ttfuse_plan_info info_of(const Plan& plan) { return {plan.workspace_bytes, plan.predicted_us, text_of(plan)}; }

}  // namespace

const char* ttfuse_version() { return TTFUSE_VERSION; }

const char* ttfuse_last_error() { return last_error.data(); }

ttfuse_status ttfuse_cuda_device_count(int32_t* count) {
  return guarded([&] { checked(count, "count") = cuda_device_count(); });
}

ttfuse_status ttfuse_layer_create(const ttfuse_weights* weights, const ttfuse_options* options, ttfuse_layer** layer) {
  return guarded([&] {
    checked(layer, "layer") = nullptr;
    *layer = new ttfuse_layer(to_weights(checked(weights, "weights")), to_options(options));
  });
}

ttfuse_status ttfuse_layer_load(const char* path, const char* name, const ttfuse_options* options,
                                ttfuse_layer** layer) {
  return guarded([&] {
    checked(layer, "layer") = nullptr;
    const TensorFile file = read_safetensors(&checked(path, "path"));
    const OwnedWeights loaded = name == nullptr ? load_layer(file) : load_layer(file, name);
    *layer = new ttfuse_layer(loaded.weights(), to_options(options));
  });
}

void ttfuse_layer_destroy(ttfuse_layer* layer) { delete layer; }

ttfuse_status ttfuse_layer_query(const ttfuse_layer* layer, ttfuse_layer_info* info) {
  return guarded([&] {
    const Engine& engine = checked(layer, "layer").engine();
    const LayerSpec& spec = engine.spec();
    checked(info, "info") = {.in_features = spec.shape.in_features(),
                             .out_features = spec.shape.out_features(),
                             .full_rank = spec.shape.full_rank(),
                             .parameters = spec.shape.parameters(),
                             .core_count = spec.shape.cores().size(),
                             .ranks = spec.ranks.data(),
                             .rank_count = spec.ranks.size(),
                             .has_bias = spec.has_bias ? 1 : 0,
                             .dtype = TTFUSE_FLOAT32 + static_cast<int32_t>(engine.dtype()),
                             .device = {engine.device().is_cuda() ? TTFUSE_CUDA : TTFUSE_CPU, engine.device().index},
                             .resident_bytes = engine.resident_bytes()};
  });
}

ttfuse_status ttfuse_layer_workspace_bytes(const ttfuse_layer* layer, int64_t tokens, int64_t rank, size_t* bytes) {
  return guarded(
      [&] { checked(bytes, "bytes") = checked(layer, "layer").engine().plan(tokens, rank).workspace_bytes; });
}

ttfuse_status ttfuse_layer_plan_text(const ttfuse_layer* layer, int64_t tokens, int64_t rank, size_t workspace_bytes,
                                     const char** text) {
  return guarded(
      [&] { checked(text, "text") = text_of(checked(layer, "layer").engine().plan(tokens, rank, workspace_bytes)); });
}

ttfuse_status ttfuse_layer_run(const ttfuse_layer* layer, const ttfuse_call* call) {
  return ttfuse_layer_run_tactic(layer, call, TTFUSE_BEST_TACTIC);
}

ttfuse_status ttfuse_layer_tactic_count(const ttfuse_layer* layer, const ttfuse_call* call, int32_t* count) {
  return guarded([&] {
    checked(count, "count") = static_cast<int32_t>(checked(layer, "layer").engine().tactics(to_call(call)).size());
  });
}

ttfuse_status ttfuse_layer_plan(const ttfuse_layer* layer, const ttfuse_call* call, int32_t tactic,
                                ttfuse_plan_info* info) {
  return guarded(
      [&] { checked(info, "info") = info_of(checked(layer, "layer").engine().plan(to_call(call), tactic)); });
}

ttfuse_status ttfuse_layer_tune(const ttfuse_layer* layer, const ttfuse_call* call, ttfuse_tuning* tuning) {
  return guarded([&] {
    const auto [model, winner, timed] = tune(checked(layer, "layer").engine(), to_call(call));
    if (tuning != nullptr) *tuning = {model.number, winner.number, model.us, winner.us};
  });
}

ttfuse_status ttfuse_layer_run_tactic(const ttfuse_layer* layer, const ttfuse_call* call, int32_t tactic) {
  return guarded([&] {
    const Call given = to_call(call);
    const Layer& prepared = checked(layer, "layer");
    prepared.run(prepared.engine().plan(given, tactic), given);
  });
}

ttfuse_status ttfuse_layer_plan_quantized(const ttfuse_layer* layer, const ttfuse_call* call,
                                          const ttfuse_quantized_matrix* x, ttfuse_plan_info* info) {
  return guarded([&] {
    const QuantizedInput input{to_matrix(checked(x, "x"))};
    checked(info, "info") = info_of(checked(layer, "layer").engine().plan(to_call(call, &input)));
  });
}

ttfuse_status ttfuse_layer_run_quantized(const ttfuse_layer* layer, const ttfuse_call* call,
                                         const ttfuse_quantized_matrix* x, const float* x_scale) {
  return guarded([&] {
    const QuantizedInput input{to_matrix(checked(x, "x")), x_scale};
    checked(layer, "layer").run(to_call(call, &input));
  });
}

ttfuse_status ttfuse_save_tuning() { return guarded(save_tuning); }
