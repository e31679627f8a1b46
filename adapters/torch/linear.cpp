#include "linear.hpp"

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

constexpr std::string_view kLayer = "the layer";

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

struct Output {
  int64_t tokens;
  Integers shape;
};

/// Checks a call against a layer whose weights are on the device of `weights`.
Output output_of(const Tensor& x, const OptionalTensor& residual, const LayerSpec& layer, const Tensor& weights) {
  const auto x_shape = shape_of(x);
  Output output{layer.shape.tokens_of(x_shape), {x_shape.begin(), x_shape.end()}};
  output.shape.back() = layer.shape.out_features();
  check_dtype("x", x, kLayer, layer.core_dtype);
  check_device("x", x, kLayer, weights);
  if (residual) {
    check_shape("residual", *residual, output.shape);
    check_dtype("residual", *residual, kLayer, layer.core_dtype);
    check_device("residual", *residual, kLayer, weights);
  }
  return output;
}

/// `source` is the Weights or the resident bytes, and lies on the device of `weights`.
Tensor run(const Engine& engine, const auto& source, const Tensor& weights, const Tensor& x, Rank rank,
           int64_t activation, const OptionalTensor& residual) {
  require(activation >= 0 && activation <= static_cast<int64_t>(Activation::silu),
          "activation is {}, expected 0 (none), 1 (relu), 2 (gelu) or 3 (silu)", activation);
  const Output output = output_of(x, residual, engine.spec(), weights);
  const Plan plan = engine.plan(output.tokens, rank.value_or(kFullRank));
  const auto x_stride = row_stride(x);
  const Tensor rows = x_stride ? x : packed(x);
  Tensor y = allocate(output.shape, x.scalar_type(), x);
  Call call{.x = rows.const_data_ptr(),
            .y = y.mutable_data_ptr(),
            .tokens = output.tokens,
            .rank = plan.rank,
            .x_stride = x_stride.value_or(0),
            .activation = static_cast<Activation>(activation),
            .workspace_bytes = plan.workspace_bytes,
            .stream = current_stream(engine.device()),
            .threads = current_threads()};

  // These may be freed before the GPU reads them: PyTorch reuses their memory only later on the same stream.
  OptionalTensor addend;
  OptionalTensor workspace;
  if (residual) call.residual = addend.emplace(packed(*residual)).const_data_ptr();
  if (plan.workspace_bytes > 0) {
    const std::array bytes{static_cast<int64_t>(plan.workspace_bytes)};
    call.workspace = workspace.emplace(allocate(bytes, ScalarType::Byte, x)).mutable_data_ptr();
  }
  engine.run(plan, source, call);
  return y;
}

void check_resident(const Tensor& resident, const Engine& engine) {
  require(resident.scalar_type() == ScalarType::Byte && resident.is_contiguous(),
          "resident has dtype {} and strides {}, expected packed uint8",
          torch::headeronly::toString(resident.scalar_type()), resident.strides());
  require(static_cast<size_t>(resident.numel()) >= engine.resident_bytes(),
          "resident has {} bytes, expected at least {}", resident.numel(), engine.resident_bytes());
}

struct Reader {
  const Engine& engine;
  Packs packs;
};

/// Bytes that were packed for another device or release, or loaded at an odd address, still start with the cores.
Reader reader_of(const Tensor& resident, const Spec& spec, int64_t engine_id) {
  const Device device = device_of(resident);
  const Engine& packer = engine_for(spec, device, Packs::resident);
  const bool readable = packer.id() == static_cast<uint64_t>(engine_id) &&
                        reinterpret_cast<uintptr_t>(resident.const_data_ptr()) % kWorkspaceAlignment == 0;
  const Reader reader =
      readable ? Reader{packer, Packs::resident} : Reader{engine_for(spec, device, Packs::none), Packs::none};
  check_resident(resident, reader.engine);
  return reader;
}

}  // namespace

Spec spec_of(const Cores& cores, const OptionalTensor& bias, const Integers& ranks) {
  return encode(layer_of(cores, bias, ranks));
}

void check_call(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const OptionalTensor& residual) {
  const LayerSpec layer = layer_of(cores, bias, {});
  output_of(x, residual, layer, cores[0]);
}

Tensor linear(const Tensor& x, const Cores& cores, const OptionalTensor& bias, const Integers& ranks, Rank rank,
              int64_t activation, const OptionalTensor& residual) {
  const Spec spec = spec_of(cores, bias, ranks);
  const Engine& engine = engine_for(spec, device_of(cores[0]), Packs::none);
  Weights weights{
      .cores = std::vector<CoreView>(cores.size()), .dtype = dtype_of("cores.0", cores[0]), .device = engine.device()};
  for (size_t k = 0; k < cores.size(); ++k) {
    const auto strides = cores[k].strides();
    weights.cores[k] = {
        cores[k].const_data_ptr(), engine.spec().shape.cores()[k], {strides[0], strides[1], strides[2], strides[3]}};
  }
  OptionalTensor packed_bias;
  if (bias) weights.bias = packed_bias.emplace(packed(*bias)).const_data_ptr();
  return run(engine, weights, cores[0], x, rank, activation, residual);
}

std::tuple<int64_t, int64_t> resident_layout(const Tensor& neighbour, const Spec& spec) {
  const Engine& engine = engine_for(spec, device_of(neighbour), Packs::resident);
  return {engine.resident_bytes(), engine.id()};
}

void pack(const Tensor& resident, const Spec& spec) {
  const Engine& engine = engine_for(spec, device_of(resident), Packs::resident);
  check_resident(resident, engine);
  engine.pack(resident.mutable_data_ptr(), current_stream(engine.device()), current_threads());
}

Tensor frozen_linear(const Tensor& x, const Tensor& resident, const Spec& spec, int64_t engine_id, Rank rank,
                     int64_t activation, const OptionalTensor& residual) {
  const auto [engine, packs] = reader_of(resident, spec, engine_id);
  const void* bytes = resident.const_data_ptr();
  if (packs == Packs::resident) return run(engine, bytes, resident, x, rank, activation, residual);
  return run(engine, engine.weights_in(bytes), resident, x, rank, activation, residual);
}

std::string frozen_plan(const Tensor& resident, const Spec& spec, int64_t engine_id, int64_t tokens, Rank rank) {
  return to_string(reader_of(resident, spec, engine_id).engine.plan(tokens, rank.value_or(kFullRank)));
}

}  // namespace ttfuse::pytorch
