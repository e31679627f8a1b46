#include <fmt/format.h>

#include "commands.hpp"
#include "report.hpp"
#include "sweep.hpp"

namespace ttfuse::cli {
namespace {

struct Arguments {
  Sweep sweep;
  bool all = false;
  bool json = false;
};

void print_candidates(const std::vector<Plan>& plans) {
  std::vector<Row> rows{{"tokens", "rank", "tactic", "cut", "first", "factors", "tiling", "FLOP", "predicted us",
                         "workspace", "shared memory"}};
  for (const Plan& plan : plans) {
    rows.push_back({fmt::to_string(plan.tokens), fmt::to_string(plan.rank), std::string(to_string(plan.tactic)),
                    fmt::to_string(plan.factors.cut), std::string(to_string(plan.factors.first)),
                    std::string(factor_source(plan)), to_string(plan.tiling), fmt::format("{:.3g}", plan.flops),
                    fmt::format("{:.1f}", plan.predicted_us), format_bytes(plan.workspace_bytes),
                    format_bytes(plan.smem_bytes)});
  }
  fmt::println("");
  print_table(rows, 7);
}

void plan(const Arguments& arguments) {
  const Sweep& sweep = arguments.sweep;
  const Engine engine(sweep.spec(), sweep.options());
  std::vector<Plan> plans;
  for (const auto [tokens, rank] : sweep.cases(engine)) {
    if (arguments.all) {
      std::ranges::copy(engine.plans(tokens, rank, sweep.max_workspace_bytes()), std::back_inserter(plans));
    } else {
      plans.push_back(engine.plan(tokens, rank, sweep.max_workspace_bytes()));
    }
  }

  if (arguments.json) {
    Json report = json_of(engine);
    for (const Plan& plan : plans) report["plans"].push_back(json_of(plan));
    return print_json(report);
  }
  print_heading(engine);
  if (arguments.all) return print_candidates(plans);
  for (const Plan& plan : plans) fmt::println("\n{}", to_string(plan));
}

}  // namespace

void add_plan(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("plan", "Show how a layer would run, without running it");
  arguments->sweep.add_options(command);
  command.add_flag("--all", arguments->all, "List every candidate, fastest first");
  add_json_flag(command, arguments->json);
  command.callback([arguments] { plan(*arguments); });
}

}  // namespace ttfuse::cli
