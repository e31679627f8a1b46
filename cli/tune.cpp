#include "commands.hpp"
#include "io/messages.hpp"
#include "report.hpp"
#include "sweep.hpp"

namespace ttfuse::cli {
namespace {

struct TuneArguments {
  Sweep sweep;
  int threads = 0;
};

double speed_up(const Tuning& tuning) { return tuning.model_choice.us / tuning.winner.us; }

std::string label(const TimedTactic& tactic) {
  return fmt::format("{} {}", tactic.number, to_string(tactic.plan.tactic));
}

void print_text(const Engine& engine, const std::vector<Tuning>& tunings) {
  print_heading(engine);
  std::vector<Row> rows{{"tokens", "rank", "timed", "model's choice", "us", "winner", "us", "speed-up"}};
  for (const Tuning& tuning : tunings) {
    const auto& [model_choice, winner, timed] = tuning;
    rows.push_back({fmt::to_string(winner.plan.tokens), fmt::to_string(winner.plan.rank), fmt::to_string(timed),
                    label(model_choice), fmt::format("{:.2f}", model_choice.us), label(winner),
                    fmt::format("{:.2f}", winner.us), fmt::format("{:.2f}x", speed_up(tuning))});
  }
  fmt::println("");
  print_table(rows, 0);
}

Json json_of(const TimedTactic& tactic) {
  Json json{{"number", tactic.number}, {"us", tactic.us}};
  json.update(cli::json_of(tactic.plan));
  return json;
}

/// The file that now holds the winners. The measurements are worth printing even if there is none.
std::optional<std::filesystem::path> save_or_warn() {
  try {
    save_tuning();
    return tuning_cache_path();
  } catch (const Error& error) {
    fmt::println(stderr, "ttfuse: the winners are not saved: {}", error.what());
    return {};
  }
}

Json tune_cases(const Sweep& sweep, int threads) {
  const Engine engine(sweep.spec(), sweep.options());
  std::vector<Tuning> tunings;
  for (Call call : sweep.cases(engine)) {
    call.threads = threads;
    tunings.push_back(tune(engine, call));
  }
  const auto saved = save_or_warn();
  if (!sweep.wants_json()) {
    print_text(engine, tunings);
    if (saved) fmt::println("\nsaved in {}", quote(saved->native()));
    return {};
  }
  Json report = cli::json_of(engine);
  report["saved_in"] = saved ? Json(saved->native()) : Json();
  for (const Tuning& tuning : tunings) {
    report["results"].push_back({{"tactics_timed", tuning.tactics_timed},
                                 {"model_choice", json_of(tuning.model_choice)},
                                 {"winner", json_of(tuning.winner)},
                                 {"speed_up", speed_up(tuning)}});
  }
  return report;
}

}  // namespace

void add_tune(CLI::App& app) {
  const auto arguments = std::make_shared<TuneArguments>();
  CLI::App& command = *app.add_subcommand("tune", "Time a layer's tactics, and keep the winners for later runs");
  arguments->sweep.add_options(command);
  add_threads_option(command, arguments->threads);
  command.callback([arguments] {
    arguments->sweep.report_each([&](const Sweep& sweep) { return tune_cases(sweep, arguments->threads); });
  });
}

}  // namespace ttfuse::cli
