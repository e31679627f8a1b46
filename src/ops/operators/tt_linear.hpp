// The TT operator: its shape function, its checks and its run. tt_fields.cpp makes one from attributes. A host that
// holds the layer already, as PyTorch's modules do, makes one for each call, which costs nothing.
#pragma once

#include "runtime/plan_cache.hpp"
#include "ttfuse/engine.hpp"
#include "ttfuse/ops/operator.hpp"

namespace ttfuse::ops {

/// The order of the inputs.
enum TTInput : size_t { kX, kRanks, kResidual };

/// The shape function. It needs no device, and the modes may be symbols too.
class TTShapes {
 public:
  /// Messages call the ranks' input `ranks_name`, which outlives this.
  TTShapes(Dims in_modes, const Dims& out_modes, std::string_view ranks_name);
  TTShapes(const Shape& shape, std::string_view ranks_name);

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const;

 private:
  Dims in_modes_;
  Dim in_features_, out_features_;
  std::string_view ranks_name_;
};

/// One value serves the whole call, and more are one for each token.
inline RankSource source_of_ranks(int64_t elements) {
  return elements == 1 ? RankSource::device : RankSource::per_token;
}

/// Whether these descriptions, formats or views include an optional input.
bool has_input(const auto& inputs, TTInput input) {
  return input < inputs.size() && inputs[input].type != Type::absent;
}

/// What all calls of a layer share.
struct TTLayer {
  struct Planner {
    explicit Planner(Engine made) : engine(std::move(made)) {}
    Engine engine;
    PlanCache tactic_plans;
  };

  TTLayer(LayerSpec layer, std::string_view ranks_name) : spec(std::move(layer)), shapes(spec.shape, ranks_name) {}

  void bind(const Options& options) { planner = std::make_unique<Planner>(Engine(spec, options)); }
  /// Once it is bound. Its resident bytes are the operator's state.
  [[nodiscard]] const Engine& engine() const { return planner->engine; }

  LayerSpec spec;
  TTShapes shapes;
  std::unique_ptr<Planner> planner;
};

class TTLinear : public Operator {
 public:
  struct Settings {
    int64_t rank;
    Activation activation;
    size_t max_workspace_bytes;
    int64_t listed_tactic = kBestTactic;  ///< A place in Engine::tactics, which overrules the task's tactic.
    const Weights* borrowed = nullptr;    ///< Cores to merge afresh, in place of a state.
  };

  /// `layer` outlives it.
  TTLinear(const TTLayer* layer, const Settings& settings) : layer_(layer), settings_(settings) {}

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override;
  [[nodiscard]] std::vector<int32_t> tactics(const Task& task) const override;
  [[nodiscard]] size_t workspace_bytes(const Task& task) const override;
  [[nodiscard]] size_t workspace_bound(const Task& /*task*/) const override { return settings_.max_workspace_bytes; }
  void run(const Task& task) const override;

 private:
  [[nodiscard]] Call call_of(const Task& task) const;
  [[nodiscard]] Plan plan(const Call& call, int32_t tactic) const;

  const TTLayer* layer_;
  Settings settings_;
};

}  // namespace ttfuse::ops
