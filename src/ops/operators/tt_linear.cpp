// The TT layer. Its state is an Engine's resident bytes.
#include "ops/operators/built_in.hpp"
#include "ops/operators/tt_tactics.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {
namespace {

Shape shape_of(const Attributes& attributes) {
  const auto& in_modes = attributes.get<Integers>("in_modes");
  const int64_t max_rank = attributes.get<int64_t>("max_tt_rank");
  require(max_rank >= 1, "max_tt_rank is {}, expected at least 1", max_rank);
  Integers bonds = attributes.get<Integers>("bonds");
  if (bonds.empty() && !in_modes.empty()) bonds.assign(in_modes.size() - 1, max_rank);
  Shape shape(in_modes, attributes.get<Integers>("out_modes"), bonds);
  require(shape.full_rank() <= max_rank, "bonds is {}, expected none above the max_tt_rank of {}", bonds, max_rank);
  return shape;
}

Activation activation_of(const std::string& name) {
  constexpr std::array<std::string_view, 4> kNames{"none", "relu", "gelu", "silu"};
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "activation is {:?}, expected one of {}", name, kNames);
  return static_cast<Activation>(found - kNames.begin());
}

DType dtype_of(std::string_view name, Type type) {
  if (const auto dtype = float_dtype(type)) return *dtype;
  fail(ErrorKind::invalid_argument, "{} holds {}, expected a floating type", name, to_string(type));
}

class TTLinear final : public Operator {
 public:
  explicit TTLinear(const Attributes& attributes)
      : cores_(attributes.get<WeightArray>("cores")),
        bias_(attributes.get<WeightArray>("bias")),
        spec_{shape_of(attributes), dtype_of("cores", cores_.type), bias_.count > 0, attributes.get<Integers>("ranks")},
        bias_dtype_(dtype_of("bias", bias_.type)),
        rank_(attributes.get<int64_t>("active_rank")),
        activation_(activation_of(attributes.get<std::string>("activation"))),
        max_workspace_bytes_(attributes.get<int64_t>("max_workspace_bytes")),
        max_resident_bytes_(attributes.get<int64_t>("max_resident_bytes")) {
    const Shape& shape = spec_.shape;
    if (cores_.count != shape.parameters()) {
      fail(ErrorKind::invalid_argument, "cores has {} values, but the layer {} needs {}", cores_.count,
           to_string(shape), shape.parameters());
    }
    require(bias_.count == 0 || bias_.count == shape.out_features(), "bias has {} values, expected none or {}",
            bias_.count, shape.out_features());
    require(rank_ >= 1, "active_rank is {}, expected at least 1", rank_);
    require(max_workspace_bytes_ >= 0, "max_workspace_bytes is {}, expected at least 0", max_workspace_bytes_);
    require(max_resident_bytes_ >= -1, "max_resident_bytes is {}, expected -1 or more", max_resident_bytes_);
  }

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override {
    Dims dims = inputs[0].dims;
    if (dims.empty() || !may_hold(equal(dims.back(), spec_.shape.in_features()))) {
      fail(ErrorKind::invalid_argument, "x has shape {}, but input modes {} need {} columns", to_string(dims),
           spec_.shape.in_modes(), spec_.shape.in_features());
    }
    dims.pop_back();
    if (inputs.size() > 1) {
      check_ranks(inputs[1].dims, dims);
    } else {
      static_cast<void>(spec_.shape.active_rank(rank_, spec_.ranks));  // Throws unless it is declared.
    }
    dims.emplace_back(spec_.shape.out_features());
    return {{inputs[0].type, std::move(dims)}};
  }

  StateLayout bind(const Target& target) override {
    Options options{target.device, float_dtype(target.inputs[0].type), {}, target.inputs.size() > 1};
    if (max_resident_bytes_ >= 0) options.max_resident_bytes = max_resident_bytes_;
    planner_ = std::make_unique<Planner>(Engine(spec_, options));
    return {engine().resident_bytes(), engine().id()};
  }

  void write_state(std::byte* host) const override {
    const Weights held = engine().weights_in(host);
    const std::byte* next = cores_.bytes->data();
    for (const CoreView& core : held.cores) {
      convert(next, spec_.core_dtype, const_cast<void*>(core.data), held.dtype, core.shape.elements());
      next += core.shape.elements() * size_of(cores_.type);
    }
    if (spec_.has_bias)
      convert(bias_.bytes->data(), bias_dtype_, const_cast<void*>(held.bias), engine().dtype(), bias_.count);
  }

  void finish_state(void* state, Stream stream) const override { engine().pack(state, stream); }

  [[nodiscard]] std::vector<int32_t> tactics(const Task& task) const override {
    return tactic_numbers(engine(), call_of(task));
  }
  [[nodiscard]] size_t workspace_bytes(const Task& task) const override { return plan(task).workspace_bytes; }
  [[nodiscard]] size_t workspace_bound(const Task& /*task*/) const override { return max_workspace_bytes_; }

  void run(const Task& task) const override {
    Call call = call_of(task);
    call.workspace_bytes = task.workspace_bytes;
    const Plan planned = plan(task);
    // Tuning may have changed the plan since the host asked for its workspace.
    engine().run(planned.workspace_bytes <= call.workspace_bytes ? planned : engine().plan(call), task.state, call);
  }

 private:
  struct Planner {
    explicit Planner(Engine made) : engine(std::move(made)) {}
    Engine engine;
    PlanCache tactic_plans;
  };

  [[nodiscard]] const Engine& engine() const { return planner_->engine; }

  void check_ranks(const Dims& ranks, const Dims& tokens) const {
    require(rank_ >= spec_.shape.full_rank(), "both active_rank and active_ranks are given, expected at most one");
    const auto may_equal = [](const Dim& a, const Dim& b) { return may_hold(equal(a, b)); };
    const auto may_be_one = [&](const Dim& dim) { return may_equal(dim, 1); };
    if (std::ranges::all_of(ranks, may_be_one) || std::ranges::equal(ranks, tokens, may_equal)) return;
    fail(ErrorKind::invalid_argument, "active_ranks has shape {}, expected one element or {}, one for each token",
         to_string(ranks), to_string(tokens));
  }

  [[nodiscard]] Call call_of(const Task& task) const {
    Call call{.x = task.inputs[0].data,
              .y = task.outputs[0].data,
              .tokens = spec_.shape.tokens_of(task.inputs[0].shape),
              .rank = rank_,
              .activation = activation_,
              .workspace = task.workspace,
              .workspace_bytes = static_cast<size_t>(max_workspace_bytes_),
              .stream = task.stream,
              .threads = task.threads};
    if (task.inputs.size() > 1) {
      call.rank_source = task.inputs[1].elements() == 1 ? RankSource::device : RankSource::per_token;
      call.device_ranks = task.inputs[1].as<int32_t>();
    }
    return call;
  }

  [[nodiscard]] Plan plan(const Task& task) const {
    return plan_of_tactic(engine(), call_of(task), task.tactic, planner_->tactic_plans);
  }

  WeightArray cores_, bias_;
  LayerSpec spec_;
  DType bias_dtype_;
  int64_t rank_;
  Activation activation_;
  int64_t max_workspace_bytes_, max_resident_bytes_;
  std::unique_ptr<Planner> planner_;
};

}  // namespace

Definition define_tt_linear() {
  const auto in = [](Type type) { return Combination{{type}, {Type::i32}, {type}}; };
  return {
      .space = "tensorrt_llm",
      .name = "QTensorFormerPlugin_TRT",
      .version = "2.1.0",
      .inputs = {{"x"}, {"active_ranks", true}},
      .outputs = {{"y"}},
      .attributes = {required<WeightArray>("cores"), with_default<WeightArray>("bias"), required<Integers>("in_modes"),
                     required<Integers>("out_modes"), required<int64_t>("max_tt_rank"),
                     with_default<int64_t>("active_rank", kFullRank), with_default<Integers>("bonds"),
                     with_default<Integers>("ranks"), with_default<std::string>("activation", "none"),
                     with_default<int64_t>("max_workspace_bytes", 0), with_default<int64_t>("max_resident_bytes", -1)},
      .combinations = {in(Type::f32), in(Type::f16), in(Type::bf16)},
      .create = create<TTLinear>};
}

}  // namespace ttfuse::ops
