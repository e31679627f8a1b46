#include <csignal>
#include <cstdio>

#include "commands.hpp"
#include "io/messages.hpp"
#include "ttfuse/ttfuse.h"

namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

int dispatch(int argc, char** argv) {
  CLI::App app("Runs Tensor-Train linear layers, at a rank chosen for each call.", "ttfuse");
  app.set_version_flag("--version", std::string("ttfuse ") + ttfuse_version());
  app.require_subcommand(0, 1);
  ttfuse::cli::add_run(app);
  ttfuse::cli::add_inspect(app);
  ttfuse::cli::add_import(app);
  ttfuse::cli::add_quantize(app);
  ttfuse::cli::add_compress(app);
  ttfuse::cli::add_plan(app);
  ttfuse::cli::add_bench(app);
  ttfuse::cli::add_tune(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  // Checked here and not by CLI11, which would then not name a misspelt command.
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  ttfuse::check_system(std::fflush(stdout) == 0, "write", "standard output");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  // A limit on file size then fails the write, as a full disk does, and does not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("ttfuse: out of host memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ttfuse: %s\n", error.what());
  }
  return kFailed;
}
