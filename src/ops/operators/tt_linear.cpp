#include "ops/operators/tt_linear.hpp"

#include "ops/operators/tt_tactics.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

bool may_equal(const Dim& a, const Dim& b) { return !a.known() || !b.known() || a.number() == b.number(); }

Dims dims_of(const Integers& sizes) { return {sizes.begin(), sizes.end()}; }

void check_ranks(std::string_view name, const Dims& ranks, const Dims& tokens) {
  const auto may_be_one = [](const Dim& dim) { return may_equal(dim, 1); };
  if (std::ranges::all_of(ranks, may_be_one) || std::ranges::equal(ranks, tokens, may_equal)) return;
  fail(ErrorKind::invalid_argument, "{} has shape {}, expected one element or {}, one for each token", name,
       to_string(ranks), to_string(tokens));
}

}  // namespace

TTShapes::TTShapes(Dims in_modes, const Dims& out_modes, std::string_view ranks_name)
    : in_modes_(std::move(in_modes)),
      in_features_(product(in_modes_)),
      out_features_(product(out_modes)),
      ranks_name_(ranks_name) {}

TTShapes::TTShapes(const Shape& shape, std::string_view ranks_name)
    : TTShapes(dims_of(shape.in_modes()), dims_of(shape.out_modes()), ranks_name) {}

Descriptions TTShapes::outputs(const Descriptions& inputs) const {
  const Description& x = inputs[kX];
  if (x.dims.empty() || !may_equal(x.dims.back(), in_features_)) {
    fail(ErrorKind::invalid_argument, "x has shape {}, but input modes {} need {} columns", to_string(x.dims),
         to_string(in_modes_), in_features_.known() ? std::to_string(in_features_.number()) : "?");
  }
  Descriptions outputs(1, x);
  Dims& y = outputs[0].dims;
  y.pop_back();
  if (has_input(inputs, kRanks)) check_ranks(ranks_name_, inputs[kRanks].dims, y);
  y.push_back(out_features_);
  if (has_input(inputs, kResidual) && !std::ranges::equal(inputs[kResidual].dims, y, may_equal)) {
    fail(ErrorKind::invalid_argument, "residual has shape {}, expected {}", to_string(inputs[kResidual].dims),
         to_string(y));
  }
  return outputs;
}

Descriptions TTLinear::outputs(const Descriptions& inputs) const {
  Descriptions outputs = layer_->shapes.outputs(inputs);
  const LayerSpec& spec = layer_->spec;
  if (has_input(inputs, kRanks)) {
    require(settings_.rank >= spec.shape.full_rank(),
            "both a rank and a tensor of ranks are given, expected at most one");
  } else {
    static_cast<void>(spec.shape.active_rank(settings_.rank, spec.ranks));  // Throws unless it is allowed.
  }
  return outputs;
}

std::vector<int32_t> TTLinear::tactics(const Task& task) const {
  return tactic_numbers(layer_->engine(), call_of(task));
}

size_t TTLinear::workspace_bytes(const Task& task) const { return plan(call_of(task), task.tactic).workspace_bytes; }

void TTLinear::run(const Task& task) const {
  const Engine& engine = layer_->engine();
  Call call = call_of(task);
  Plan planned = plan(call, task.tactic);
  call.workspace_bytes = task.workspace_bytes;
  // Tuning may have changed the plan since the host asked for its workspace.
  if (planned.workspace_bytes > call.workspace_bytes) planned = engine.plan(call);
  if (settings_.borrowed != nullptr) return engine.run(planned, *settings_.borrowed, call);
  engine.run(planned, task.state, call);
}

Call TTLinear::call_of(const Task& task) const {
  const View& x = task.inputs[kX];
  Call call{.x = x.data,
            .y = task.outputs[0].data,
            .tokens = layer_->spec.shape.tokens_of(x.shape),
            .rank = settings_.rank,
            .x_stride = x.row_stride,
            .activation = settings_.activation,
            .residual = has_input(task.inputs, kResidual) ? task.inputs[kResidual].data : nullptr,
            .workspace = task.workspace,
            .workspace_bytes = settings_.max_workspace_bytes,
            .stream = task.stream,
            .threads = task.threads};
  if (has_input(task.inputs, kRanks)) {
    call.rank_source = source_of_ranks(task.inputs[kRanks].elements());
    call.device_ranks = task.inputs[kRanks].as<int32_t>();
  }
  return call;
}

Plan TTLinear::plan(const Call& call, int32_t tactic) const {
  if (settings_.listed_tactic != kBestTactic) return layer_->engine().plan(call, settings_.listed_tactic);
  return plan_of_tactic(layer_->engine(), call, tactic, layer_->planner->tactic_plans);
}

}  // namespace ttfuse::ops
