#include <fmt/format.h>

#include "commands.hpp"
#include "report.hpp"
#include "sweep.hpp"

namespace ttfuse::cli {
namespace {

struct PlanArguments {
  Sweep sweep;
  bool all = false;
  bool tactics = false;
};

/// The plans of one case.
using Plans = std::vector<Plan>;

void print_candidates(const std::vector<Plans>& cases, bool numbered) {
  std::vector<Row> rows{{"tokens", "rank", "tactic", "cut", "first", "factors", "tiling", "FLOP", "predicted us",
                         "workspace", "shared memory"}};
  for (const Plans& plans : cases) {
    for (int number = 0; const Plan& plan : plans) {
      const std::string prefix = numbered ? fmt::format("{} ", number++) : "";
      rows.push_back({fmt::to_string(plan.tokens), fmt::to_string(plan.rank), prefix + tactic_label(plan),
                      fmt::to_string(plan.factors.cut), std::string(to_string(plan.factors.first)),
                      std::string(factor_source(plan)), to_string(plan.tiling), fmt::format("{:.3g}", plan.flops),
                      fmt::format("{:.1f}", plan.predicted_us), format_bytes(plan.workspace_bytes),
                      format_bytes(plan.smem_bytes)});
    }
  }
  fmt::println("");
  print_table(rows, 7);
}

Plans plans_for(const Engine& engine, const Call& call, const PlanArguments& arguments) {
  if (arguments.all) return engine.plans(call.tokens, call.rank, call.workspace_bytes);
  return arguments.tactics ? engine.tactics(call) : Plans{engine.plan(call)};
}

Json plan(const Sweep& sweep, const PlanArguments& arguments) {
  const Engine engine(sweep.spec(), sweep.options());
  std::vector<Plans> cases;
  for (const Call& call : sweep.cases(engine)) cases.push_back(plans_for(engine, call, arguments));

  if (sweep.wants_json()) {
    Json report = json_of(engine);
    for (const Plans& plans : cases) {
      for (int number = 0; const Plan& plan : plans) {
        Json& entry = report["plans"].emplace_back(json_of(plan));
        if (arguments.tactics) entry["number"] = number++;
      }
    }
    return report;
  }
  print_heading(engine);
  if (arguments.all || arguments.tactics) {
    print_candidates(cases, arguments.tactics);
  } else {
    for (const Plans& plans : cases) fmt::println("\n{}", to_string(plans.front()));
  }
  return {};
}

}  // namespace

void add_plan(CLI::App& app) {
  const auto arguments = std::make_shared<PlanArguments>();
  CLI::App& command = *app.add_subcommand("plan", "Show how a layer would run, without running it");
  arguments->sweep.add_options(command);
  CLI::Option* all = command.add_flag("--all", arguments->all, "List every candidate, fastest first");
  command.add_flag("--tactics", arguments->tactics, "List the numbered tactics that `tune` times")->excludes(all);
  command.callback(
      [arguments] { arguments->sweep.report_each([&](const Sweep& sweep) { return plan(sweep, *arguments); }); });
}

}  // namespace ttfuse::cli
