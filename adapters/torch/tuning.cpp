#include <torch/csrc/stable/library.h>

#include "engines.hpp"
#include "tensors.hpp"
#include "tt/check.hpp"
#include "ttfuse/tuner.hpp"

namespace ttfuse::pytorch {
namespace {

/// The rank, the winner's number, and the times of the cost model's choice and of the winner.
std::tuple<int64_t, int64_t, double, double> tune_case(const Tensor& neighbour, const Spec& spec, bool frozen,
                                                       int64_t tokens, int64_t rank, int64_t rank_source) {
  require(rank_source >= 0 && rank_source <= static_cast<int64_t>(RankSource::per_token),
          "rank_source is {}, expected 0 (host), 1 (device) or 2 (per_token)", rank_source);
  const Runner& runner = runner_for(spec, device_of(neighbour), frozen ? Packs::resident : Packs::none);
  const Tuning tuning = tune(runner.engine(), {.tokens = tokens,
                                               .rank = rank,
                                               .workspace_bytes = runner.max_workspace_bytes,
                                               .threads = current_threads(),
                                               .rank_source = static_cast<RankSource>(rank_source)});
  return {tuning.winner.plan.rank, tuning.winner.number, tuning.model_choice.us, tuning.winner.us};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(ttfuse, library) {
  library.def(
      "tune(Tensor neighbour, int[] spec, bool frozen, int tokens, int rank, int rank_source) -> (int, int, float, "
      "float)");
  library.def("save_tuning() -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(ttfuse, CompositeExplicitAutograd, library) {
  library.impl("tune", TORCH_BOX(&tune_case));
  library.impl("save_tuning", TORCH_BOX(&save_tuning));
}

}  // namespace ttfuse::pytorch
