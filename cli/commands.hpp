#pragma once

#include <CLI/CLI.hpp>

namespace ttfuse::cli {

// Each adds its subcommand, which does its work when the command line is parsed.
void add_run(CLI::App& app);
void add_inspect(CLI::App& app);
void add_import(CLI::App& app);
void add_quantize(CLI::App& app);
void add_compress(CLI::App& app);
void add_plan(CLI::App& app);
void add_bench(CLI::App& app);
void add_tune(CLI::App& app);

}  // namespace ttfuse::cli
