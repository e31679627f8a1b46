#include "linear.hpp"

#include <map>

#include "kit_run.hpp"
#include "quantized_matrix.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/registry.hpp"

namespace ttfuse::pytorch {
namespace {

const ops::Definition& definition() {
  static const ops::Definition& found = ops::built_in_operators().find("tensorrt_llm::QTensorFormerPlugin_TRT");
  return found;
}

/// The operator takes any type and device, but a layer's weights have theirs already.
void check_placement(const Inputs& inputs, DType dtype, const Tensor& neighbour) {
  constexpr std::string_view kLayer = "the layer";
  check_dtype("x", inputs.x(), kLayer, dtype);
  check_device("x", inputs.x(), kLayer, neighbour);
  if (const OptionalTensor& residual = inputs.tensors[ops::kResidual])
    check_dtype("residual", *residual, kLayer, dtype);
  if (const OptionalTensor& ranks = inputs.tensors[ops::kRanks]; ranks && ranks->scalar_type() != ScalarType::Int) {
    fail(ErrorKind::invalid_argument, "{} has dtype {}, expected int32", kRanksName,
         torch::headeronly::toString(ranks->scalar_type()));
  }
}

Activation activation_of(int64_t number) {
  require(number >= 0 && number <= static_cast<int64_t>(Activation::silu),
          "activation is {}, expected 0 (none), 1 (relu), 2 (gelu) or 3 (silu)", number);
  return static_cast<Activation>(number);
}

ops::TTLinear::Settings settings_of(const Inputs& inputs, const Runner& runner) {
  return {inputs.rank.value_or(kFullRank), activation_of(inputs.activation), runner.max_workspace_bytes, inputs.tactic};
}

/// Decoding repeats its shapes, and is where the host's time shows. So each thread keeps a layer's last checked call.
/// Of the settings, only whether there is a rank goes into checks that the engine does not repeat.
PlannedCall& planned_call(const Runner& runner, const ops::TTLinear& op, const Inputs& inputs) {
  thread_local std::map<std::pair<const Runner*, bool>, std::optional<PlannedCall>> latest;
  std::optional<PlannedCall>& call = latest[{&runner, inputs.rank.has_value()}];
  if (call && call->serves(inputs.tensors)) return *call;
  return call.emplace(definition(), op, runner.engine().device(), describe_in_layouts(definition(), inputs.tensors));
}

/// Runs on `state`, or else on `borrowed`.
Tensor run(const Runner& runner, const Inputs& inputs, const void* state, const Weights* borrowed = nullptr) {
  ops::TTLinear::Settings settings = settings_of(inputs, runner);
  settings.borrowed = borrowed;
  const ops::TTLinear op(&runner.layer, settings);
  PlannedCall& call = planned_call(runner, op, inputs);
  call.task().state = state;
  return std::move(call.run(op, inputs.tensors)[0]);
}

/// A kernel that learns its rank on the device needs a pack for every rank that it may find.
Tensor run_on_temporary_packs(const Spec& spec, const Weights& weights, const Inputs& inputs) {
  const Runner& runner = runner_for(spec, weights.device, Packs::temporary);
  const Engine& engine = runner.engine();
  const Tensor resident = allocate_bytes(engine.resident_bytes(), inputs.x());
  const Weights held = engine.weights_in(resident.const_data_ptr());
  for (size_t k = 0; k < held.cores.size(); ++k) copy_core(weights.cores[k], held.cores[k], inputs.x());
  if (engine.spec().has_bias) {
    const CoreShape as_row{1, 1, 1, engine.spec().shape.out_features()};
    copy_core(CoreView::contiguous(weights.bias, as_row), CoreView::contiguous(held.bias, as_row), inputs.x());
  }
  engine.pack(resident.mutable_data_ptr(), current_stream(weights.device), current_threads());
  return run(runner, inputs, resident.const_data_ptr());
}

/// Merges `weights` afresh. `borrower` is the runner of `spec` without packs.
Tensor run_borrowed(const Runner& borrower, const Spec& spec, const Weights& weights, const Inputs& inputs) {
  if (inputs.tensors[ops::kRanks]) return run_on_temporary_packs(spec, weights, inputs);
  return run(borrower, inputs, nullptr, &weights);
}

void check_resident(const Tensor& resident, const Engine& engine) {
  require(resident.scalar_type() == ScalarType::Byte && resident.is_contiguous(),
          "resident has dtype {} and strides {}, expected packed uint8",
          torch::headeronly::toString(resident.scalar_type()), resident.strides());
  require(static_cast<size_t>(resident.numel()) >= engine.resident_bytes(),
          "resident has {} bytes, expected at least {}", resident.numel(), engine.resident_bytes());
}

/// Bytes that were packed for another device or release, or loaded at an odd address, still start with the cores.
const Runner& reader_of(const Tensor& resident, const Spec& spec, int64_t engine_id) {
  const Device device = device_of(resident);
  const Runner& packer = runner_for(spec, device, Packs::resident);
  const bool readable = packer.engine().id() == static_cast<uint64_t>(engine_id) && is_aligned(resident);
  const Runner& reader = readable ? packer : runner_for(spec, device, Packs::none);
  check_resident(resident, reader.engine());
  return reader;
}

Tensor run_frozen(const Tensor& resident, const Spec& spec, int64_t engine_id, const Inputs& inputs) {
  const Runner& runner = reader_of(resident, spec, engine_id);
  check_placement(inputs, runner.layer.spec.core_dtype, resident);
  if (runner.packs == Packs::resident) return run(runner, inputs, resident.const_data_ptr());
  return run_borrowed(runner, spec, runner.engine().weights_in(resident.const_data_ptr()), inputs);
}

}  // namespace

RankSource rank_source_of(const OptionalTensor& device_ranks) {
  return device_ranks ? ops::source_of_ranks(device_ranks->numel()) : RankSource::host;
}

Integers result_shape(const Tensor& x, const LayerSpec& layer) {
  const ops::Descriptions outputs =
      ops::TTShapes(layer.shape, kRanksName).outputs(describe(definition(), std::array{OptionalTensor(x)}));
  Integers shape;
  for (const ops::Dim& dim : outputs[0].dims) shape.push_back(dim.number());
  return shape;
}

int64_t check_inputs(const Inputs& inputs, const LayerSpec& layer, const Tensor& neighbour) {
  check_placement(inputs, layer.core_dtype, neighbour);
  static_cast<void>(ops::TTShapes(layer.shape, kRanksName).outputs(describe(definition(), inputs.tensors)));
  return layer.shape.tokens_of(shape_of(inputs.x()));
}

LayerSpec layer_of(const Cores& cores, const OptionalTensor& bias, const Integers& ranks) {
  require(!cores.empty(), "there are no cores, expected at least 1");
  const DType dtype = dtype_of("cores.0", cores[0]);
  std::vector<CoreShape> shapes(cores.size());
  for (size_t k = 0; k < cores.size(); ++k) {
    const std::string name = "cores." + std::to_string(k);
    const auto sizes = shape_of(cores[k]);
    require(sizes.size() == 4, "{} has shape {}, expected 4 axes: rank_left, out, in, rank_right", name, sizes);
    check_dtype(name, cores[k], "cores.0", dtype);
    check_device(name, cores[k], "cores.0", cores[0]);
    shapes[k] = {sizes[0], sizes[1], sizes[2], sizes[3]};
  }
  Shape shape(std::move(shapes));
  if (bias) {
    check_shape("bias", *bias, std::array{shape.out_features()});
    check_dtype("bias", *bias, "the cores", dtype);
    check_device("bias", *bias, "the cores", cores[0]);
  }
  return {std::move(shape), dtype, bias.has_value(), ranks};
}

Weights borrowed(const Cores& cores, const LayerSpec& layer) {
  Weights weights{
      .cores = std::vector<CoreView>(cores.size()), .dtype = layer.core_dtype, .device = device_of(cores[0])};
  for (size_t k = 0; k < cores.size(); ++k) {
    const auto strides = cores[k].strides();
    weights.cores[k] = {
        cores[k].const_data_ptr(), layer.shape.cores()[k], {strides[0], strides[1], strides[2], strides[3]}};
  }
  return weights;
}

Spec spec_of(const Cores& cores, const OptionalTensor& bias, const Integers& ranks, bool device_ranks,
             std::optional<int64_t> max_resident_bytes, std::optional<int64_t> max_workspace_bytes,
             std::optional<int64_t> compute) {
  return encode(layer_of(cores, bias, ranks), {device_ranks, max_resident_bytes, max_workspace_bytes, compute});
}

void check_call(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const OptionalTensor& residual,
                const OptionalTensor& device_ranks) {
  const LayerSpec layer = layer_of(cores, bias, {});
  check_inputs({x, residual, device_ranks}, layer, cores[0]);
}

Tensor linear(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const Integers& ranks, Rank rank,
              int64_t activation, const OptionalTensor& residual, const OptionalTensor& device_ranks) {
  const Spec spec = encode(layer_of(cores, bias, ranks));
  const Runner& runner = runner_for(spec, device_of(cores[0]), Packs::none);
  const Inputs inputs(x, residual, device_ranks, rank, activation);
  check_placement(inputs, runner.layer.spec.core_dtype, cores[0]);
  Weights weights = borrowed(cores, runner.layer.spec);
  OptionalTensor packed_bias;
  if (bias) weights.bias = packed_bias.emplace(packed(*bias)).const_data_ptr();
  return run_borrowed(runner, spec, weights, inputs);
}

std::tuple<int64_t, int64_t> resident_layout(const Tensor& neighbour, const Spec& spec) {
  const Engine& engine = runner_for(spec, device_of(neighbour), Packs::resident).engine();
  return {engine.resident_bytes(), engine.id()};
}

void pack(const Tensor& resident, const Spec& spec) {
  const Engine& engine = runner_for(spec, device_of(resident), Packs::resident).engine();
  check_resident(resident, engine);
  engine.pack(resident.mutable_data_ptr(), current_stream(engine.device()), current_threads());
}

Tensor frozen_linear(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                     int64_t activation, const OptionalTensor& residual, const OptionalTensor& device_ranks) {
  return run_frozen(resident, spec, engine_id, {x, residual, device_ranks, rank, activation});
}

Tensor frozen_tactic(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, int64_t tactic,
                     Rank rank, const OptionalTensor& device_ranks) {
  return run_frozen(resident, spec, engine_id, {x, {}, device_ranks, rank, 0, tactic});
}

Tensor frozen_linear_of_codes(const Tensor& codes, const OptionalTensor& block_scales, const Tensor& scale,
                              const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                              int64_t activation, ScalarType dtype) {
  const Runner& runner = reader_of(resident, spec, engine_id);
  const Engine& engine = runner.engine();
  check_device("x", codes, "the layer", resident);
  const HeldMatrix held("x", codes, block_scales);
  const QuantizedInput x{held.view(), scalar_of("the scale of x", scale, "the layer", resident)};
  Tensor y = allocate(std::array{x.matrix.rows, engine.spec().shape.out_features()}, dtype, resident);
  check_dtype("the result", y, "the layer", engine.dtype());
  Call call{.y = y.mutable_data_ptr(),
            .tokens = x.matrix.rows,
            .rank = rank.value_or(kFullRank),
            .activation = activation_of(activation),
            .workspace_bytes = runner.max_workspace_bytes,
            .stream = current_stream(engine.device()),
            .threads = current_threads(),
            .quantized_x = &x};
  const Plan plan = engine.plan(call);
  const Tensor workspace = allocate_bytes(plan.workspace_bytes, resident);
  call.workspace = workspace.mutable_data_ptr();
  if (runner.packs == Packs::resident)
    engine.run(plan, resident.const_data_ptr(), call);
  else
    engine.run(plan, engine.weights_in(resident.const_data_ptr()), call);
  return y;
}

std::vector<std::string> frozen_plans(const Tensor& resident, const Spec& spec, int64_t engine_id, bool tactics,
                                      int64_t tokens, Rank rank, const OptionalTensor& device_ranks) {
  const Runner& runner = reader_of(resident, spec, engine_id);
  const Call call{.tokens = tokens,
                  .rank = rank.value_or(kFullRank),
                  .workspace_bytes = runner.max_workspace_bytes,
                  .rank_source = rank_source_of(device_ranks)};
  const std::vector<Plan> plans = tactics ? runner.engine().tactics(call) : std::vector{runner.engine().plan(call)};
  std::vector<std::string> texts(plans.size());
  std::ranges::transform(plans, texts.begin(), [](const Plan& plan) { return to_string(plan); });
  return texts;
}

}  // namespace ttfuse::pytorch
