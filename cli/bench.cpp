#include <algorithm>

#include "commands.hpp"
#include "report.hpp"
#include "sweep.hpp"
#include "trial.hpp"
#include "tt/check.hpp"

namespace ttfuse::cli {
namespace {

/// A larger dense layer is not built, and so not timed.
constexpr size_t kMaxDenseBytes = size_t{2} << 30;

struct BenchArguments {
  Sweep sweep;
  int threads = 0;
  int64_t tactic = kBestTactic;
  bool check = false;
};

struct Result {
  Plan plan;
  double us;
  double error;
  std::optional<double> dense_us = {};
};

size_t core_bytes(const Engine& engine, int64_t rank) {
  return engine.spec().shape.parameters(rank) * size_of(engine.dtype());
}

size_t dense_bytes(const Engine& engine) {
  return engine.spec().shape.in_features() * engine.spec().shape.out_features() * size_of(engine.dtype());
}

/// A layer of one core, which runs as a plain GEMM.
std::optional<Layer> dense_like(const Engine& engine) {
  if (dense_bytes(engine) > kMaxDenseBytes) return {};
  const LayerSpec& spec = engine.spec();
  const Shape shape({{1, spec.shape.out_features(), spec.shape.in_features(), 1}});
  return Layer(random_weights({shape, engine.dtype(), spec.has_bias}).weights(), {engine.device()});
}

/// On a GPU the yardstick is cuBLASLt, even where the cost model prefers a kernel of ours.
Plan dense_plan(const Engine& dense, int64_t tokens) {
  const std::vector<Plan> plans = dense.plans(tokens);
  const auto library = std::ranges::find(plans, Tactic::gemms, &Plan::tactic);
  return library != plans.end() ? *library : plans.front();
}

std::vector<Plan> plan_cases(const Engine& engine, const Sweep& sweep, int64_t tactic) {
  std::vector<Plan> plans;
  for (const Call& call : sweep.cases(engine)) {
    require(call.tokens >= 1, "--tokens has {}, expected at least 1", call.tokens);
    plans.push_back(engine.plan(call, tactic));
  }
  return plans;
}

std::vector<Result> measure(const Layer& layer, const Weights& weights, const Sweep& sweep,
                            const BenchArguments& arguments) {
  const Engine& engine = layer.engine();
  const std::vector<Plan> plans = plan_cases(engine, sweep, arguments.tactic);
  const std::optional<Layer> dense = dense_like(engine);
  std::vector<Result> results;
  for (auto plan = plans.begin(); plan != plans.end();) {
    const int64_t tokens = plan->tokens;
    Trial trial(engine, tokens, arguments.threads);
    std::optional<double> dense_us;
    if (dense) dense_us = trial.time_us(*dense, dense_plan(dense->engine(), tokens));
    for (; plan != plans.end() && plan->tokens == tokens; ++plan) {
      const double us = trial.time_us(layer, *plan);
      results.push_back({*plan, us, trial.error(weights, plan->rank), dense_us});
    }
  }
  return results;
}

void print_text(const Engine& engine, const std::vector<Result>& results) {
  print_heading(engine);
  fmt::println("memory  {} prepared, against {} dense\n", format_bytes(engine.resident_bytes()),
               format_bytes(dense_bytes(engine)));
  std::vector<Row> rows{{"tokens", "rank", "tactic", "ttfuse us", "dense us", "speed-up", "cores", "smaller", "error"}};
  for (const auto& [plan, us, error, dense_us] : results) {
    const size_t bytes = core_bytes(engine, plan.rank);
    rows.push_back({fmt::to_string(plan.tokens), fmt::to_string(plan.rank), tactic_label(plan),
                    fmt::format("{:.1f}", us), dense_us ? fmt::format("{:.1f}", *dense_us) : "-",
                    dense_us ? fmt::format("{:.2f}x", *dense_us / us) : "-", format_bytes(bytes),
                    fmt::format("{:.1f}x", static_cast<double>(dense_bytes(engine)) / static_cast<double>(bytes)),
                    fmt::format("{:.1e}", error)});
  }
  print_table(rows, 0);
  fmt::println("\nTimes are medians over warm buffers. The error is relative, against a float64 reference.");
  fmt::println("Dense runs on {}.", engine.device().is_cuda() ? "cuBLASLt" : "ttfuse's own CPU GEMM");
}

Json json_report(const Engine& engine, const std::vector<Result>& results) {
  Json report = json_of(engine);
  report["buffers"] = "warm";
  report["dense_bytes"] = dense_bytes(engine);
  for (const auto& [plan, us, error, dense_us] : results) {
    report["results"]
        .emplace_back(json_of(plan))
        .update({{"us", us},
                 {"dense_us", dense_us ? Json(*dense_us) : Json()},
                 {"speed_up", dense_us ? Json(*dense_us / us) : Json()},
                 {"core_bytes", core_bytes(engine, plan.rank)},
                 {"error", error}});
  }
  return report;
}

/// A message for each result whose error is too large.
void list_failures(const Engine& engine, const std::vector<Result>& results, std::vector<std::string>& failures) {
  const std::map<DType, double> bounds{{DType::f32, 1e-5}, {DType::f16, 2e-3}, {DType::bf16, 1e-2}};
  for (const Result& result : results) {
    const Plan& plan = result.plan;
    const double bound = !plan.compute ? bounds.at(engine.dtype()) : plan.compute->first == Format::nvfp4 ? 0.2 : 0.1;
    if (result.error < bound) continue;
    failures.push_back(fmt::format("the error of {} for {} tokens at rank {} is {:.1e}, expected below {} for {}",
                                   to_string(engine.spec().shape), plan.tokens, plan.rank, result.error, bound,
                                   plan.compute ? to_string(plan.compute->first) : to_string(engine.dtype())));
  }
}

void bench(const BenchArguments& arguments) {
  std::vector<std::string> failures;
  arguments.sweep.report_each([&](const Sweep& sweep) {
    // A bad case is refused before any weights are made.
    plan_cases(Engine(sweep.spec(), sweep.options()), sweep, arguments.tactic);
    const OwnedWeights owned = sweep.weights();
    const Layer layer(owned.weights(), sweep.options());
    const std::vector<Result> results = measure(layer, owned.weights(), sweep, arguments);
    if (arguments.check) list_failures(layer.engine(), results, failures);
    if (!sweep.wants_json()) print_text(layer.engine(), results);
    return json_report(layer.engine(), results);
  });
  require(failures.empty(), "{}", fmt::join(failures, "\n"));
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto arguments = std::make_shared<BenchArguments>();
  CLI::App& command = *app.add_subcommand("bench", "Time a layer beside a dense one, and measure its error");
  arguments->sweep.add_options(command);
  add_threads_option(command, arguments->threads);
  add_tactic_option(command, arguments->tactic);
  command.add_flag("--check", arguments->check, "Fail if an error is above the bound for its type");
  command.callback([arguments] { bench(*arguments); });
}

}  // namespace ttfuse::cli
