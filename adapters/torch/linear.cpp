#include "linear.hpp"

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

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
  const bool readable = packer.engine.id() == static_cast<uint64_t>(engine_id) &&
                        reinterpret_cast<uintptr_t>(resident.const_data_ptr()) % kWorkspaceAlignment == 0;
  const Runner& reader = readable ? packer : runner_for(spec, device, Packs::none);
  check_resident(resident, reader.engine);
  return reader;
}

Tensor run_frozen(const Tensor& resident, const Spec& spec, int64_t engine_id, const Inputs& inputs) {
  const Runner& runner = reader_of(resident, spec, engine_id);
  if (runner.packs == Packs::resident) return run_packed(runner, resident, inputs);
  return run_borrowed(runner, runner.engine.weights_in(resident.const_data_ptr()), resident, inputs);
}

}  // namespace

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
  Weights weights = borrowed(cores, runner.engine.spec());
  OptionalTensor packed_bias;
  if (bias) weights.bias = packed_bias.emplace(packed(*bias)).const_data_ptr();
  return run_borrowed(runner, weights, cores[0], {x, residual, device_ranks, rank, activation});
}

std::tuple<int64_t, int64_t> resident_layout(const Tensor& neighbour, const Spec& spec) {
  const Engine& engine = runner_for(spec, device_of(neighbour), Packs::resident).engine;
  return {engine.resident_bytes(), engine.id()};
}

void pack(const Tensor& resident, const Spec& spec) {
  const Engine& engine = runner_for(spec, device_of(resident), Packs::resident).engine;
  check_resident(resident, engine);
  engine.pack(resident.mutable_data_ptr(), current_stream(engine.device()), current_threads());
}

Tensor frozen_linear(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                     int64_t activation, const OptionalTensor& residual, const OptionalTensor& device_ranks) {
  return run_frozen(resident, spec, engine_id, {x, residual, device_ranks, rank, activation});
}

Tensor frozen_tactic(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, int64_t tactic,
                     Rank rank, const OptionalTensor& device_ranks) {
  return run_frozen(resident, spec, engine_id,
                    {.x = x, .residual = {}, .device_ranks = device_ranks, .rank = rank, .tactic = tactic});
}

std::vector<std::string> frozen_plans(const Tensor& resident, const Spec& spec, int64_t engine_id, bool tactics,
                                      int64_t tokens, Rank rank, const OptionalTensor& device_ranks) {
  const Runner& runner = reader_of(resident, spec, engine_id);
  const Call call{.tokens = tokens,
                  .rank = rank.value_or(kFullRank),
                  .workspace_bytes = runner.max_workspace_bytes,
                  .rank_source = rank_source_of(device_ranks)};
  const std::vector<Plan> plans = tactics ? runner.engine.tactics(call) : std::vector{runner.engine.plan(call)};
  std::vector<std::string> texts(plans.size());
  std::ranges::transform(plans, texts.begin(), [](const Plan& plan) { return to_string(plan); });
  return texts;
}

}  // namespace ttfuse::pytorch
