#include "call.hpp"

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

constexpr std::string_view kLayer = "the layer";

void check_device_ranks(const Tensor& ranks, const Tensor& x) {
  require(ranks.scalar_type() == ScalarType::Int, "active_rank has dtype {}, expected int32",
          torch::headeronly::toString(ranks.scalar_type()));
  check_device("active_rank", ranks, "x", x);
  const auto leading = shape_of(x).first(x.dim() - 1);
  require(ranks.numel() == 1 || std::ranges::equal(shape_of(ranks), leading),
          "active_rank has shape {}, expected one element or {}, one for each token", shape_of(ranks), leading);
}

/// `source` is the Weights or the resident bytes, and lies on the device of `neighbour`.
Tensor run(const Runner& runner, const auto& source, const Tensor& neighbour, const Inputs& inputs) {
  const Engine& engine = runner.engine;
  const Tensor& x = inputs.x;
  Call call{.tokens = check_inputs(inputs, engine.spec(), neighbour),
            .rank = inputs.rank.value_or(kFullRank),
            .activation = static_cast<Activation>(inputs.activation),
            .workspace_bytes = runner.max_workspace_bytes,
            .stream = current_stream(engine.device()),
            .threads = current_threads(),
            .rank_source = rank_source_of(inputs.device_ranks)};
  const Plan plan = engine.plan(call, inputs.tactic);
  Tensor y = allocate(result_shape(x, engine.spec()), x.scalar_type(), x);
  call.y = y.mutable_data_ptr();

  // These may be freed before the GPU reads them: PyTorch reuses their memory only later on the same stream.
  OptionalTensor rows;
  OptionalTensor addend;
  OptionalTensor ranks;
  OptionalTensor workspace;
  call.x_stride = row_stride(x).value_or(0);
  call.x = (call.x_stride > 0 ? x : rows.emplace(packed(x))).const_data_ptr();
  if (inputs.residual) call.residual = addend.emplace(packed(*inputs.residual)).const_data_ptr();
  if (inputs.device_ranks) call.device_ranks = ranks.emplace(packed(*inputs.device_ranks)).const_data_ptr<int32_t>();
  call.workspace_bytes = plan.workspace_bytes;
  if (call.workspace_bytes > 0)
    call.workspace = workspace.emplace(allocate_bytes(call.workspace_bytes, x)).mutable_data_ptr();
  engine.run(plan, source, call);
  return y;
}

/// A kernel that learns its rank on the device needs a pack for every rank that it may find.
Tensor run_on_temporary_packs(const Runner& borrower, const Weights& weights, const Inputs& inputs) {
  const LayerSpec& layer = borrower.engine.spec();
  Runner runner = runner_for(encode(layer), weights.device, Packs::temporary);
  runner.max_workspace_bytes = borrower.max_workspace_bytes;
  const Tensor resident = allocate_bytes(runner.engine.resident_bytes(), inputs.x);
  const Weights held = runner.engine.weights_in(resident.const_data_ptr());
  for (size_t k = 0; k < held.cores.size(); ++k) copy_core(weights.cores[k], held.cores[k], inputs.x);
  if (layer.has_bias) {
    const CoreShape as_row{1, 1, 1, layer.shape.out_features()};
    copy_core(CoreView::contiguous(weights.bias, as_row), CoreView::contiguous(held.bias, as_row), inputs.x);
  }
  runner.engine.pack(resident.mutable_data_ptr(), current_stream(weights.device), current_threads());
  return run_packed(runner, resident, inputs);
}

}  // namespace

Integers result_shape(const Tensor& x, const LayerSpec& layer) {
  const auto x_shape = shape_of(x);
  Integers shape(x_shape.begin(), x_shape.end());
  shape.back() = layer.shape.out_features();
  return shape;
}

RankSource rank_source_of(const OptionalTensor& device_ranks) {
  if (!device_ranks) return RankSource::host;
  return device_ranks->numel() == 1 ? RankSource::device : RankSource::per_token;
}

int64_t check_inputs(const Inputs& inputs, const LayerSpec& layer, const Tensor& neighbour) {
  require(inputs.activation >= 0 && inputs.activation <= static_cast<int64_t>(Activation::silu),
          "activation is {}, expected 0 (none), 1 (relu), 2 (gelu) or 3 (silu)", inputs.activation);
  const int64_t tokens = layer.shape.tokens_of(shape_of(inputs.x));
  check_dtype("x", inputs.x, kLayer, layer.core_dtype);
  check_device("x", inputs.x, kLayer, neighbour);
  if (inputs.residual) {
    check_shape("residual", *inputs.residual, result_shape(inputs.x, layer));
    check_dtype("residual", *inputs.residual, kLayer, layer.core_dtype);
    check_device("residual", *inputs.residual, kLayer, neighbour);
  }
  if (inputs.device_ranks) {
    require(!inputs.rank, "both rank and device_ranks are given, expected at most one");
    check_device_ranks(*inputs.device_ranks, inputs.x);
  }
  return tokens;
}

Tensor run_packed(const Runner& runner, const Tensor& resident, const Inputs& inputs) {
  return run(runner, resident.const_data_ptr(), resident, inputs);
}

Tensor run_borrowed(const Runner& borrower, const Weights& weights, const Tensor& neighbour, const Inputs& inputs) {
  if (!inputs.device_ranks) return run(borrower, weights, neighbour, inputs);
  check_inputs(inputs, borrower.engine.spec(), neighbour);  // The copies take their type and device from x.
  return run_on_temporary_packs(borrower, weights, inputs);
}

}  // namespace ttfuse::pytorch
