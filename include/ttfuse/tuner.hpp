// Times a layer's tactics, so that a measurement overrules the cost model. Nothing here happens inside a run.
#pragma once

#include <filesystem>

#include "ttfuse/engine.hpp"

namespace ttfuse {

struct TimedTactic {
  int number;  ///< Its place in Engine::tactics.
  Plan plan;
  double us;
};

struct Tuning {
  TimedTactic model_choice, winner;
  int tactics_timed;
};

/// Times the tactics that fit the call's workspace_bytes, and gives the fastest to Engine::prefer. It runs on random
/// data in memory of its own, so it reads only the call's tokens, rank, rank_source, workspace_bytes and threads.
Tuning tune(const Engine& engine, const Call& call);

/// The file that a process reads its winners from, when it makes its first engine. TTFUSE_TUNING_CACHE names it, or is
/// "off" for none. By default it is in the XDG cache folder.
std::optional<std::filesystem::path> tuning_cache_path();

/// Merges this process's new winners into that file, if there is one. If this throws, they still serve this process.
void save_tuning();

}  // namespace ttfuse
