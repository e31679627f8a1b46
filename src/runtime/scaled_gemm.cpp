#include "ttfuse/scaled_gemm.hpp"

#include <bit>

#include "gemm/backend.hpp"
#include "runtime/buffer_checks.hpp"
#include "runtime/gemm_bench.hpp"
#include "runtime/matrix_checks.hpp"
#include "runtime/tuner_race.hpp"
#include "runtime/winners.hpp"
#include "tt/check.hpp"

namespace ttfuse {

struct ScaledGemmRunner::State {
  /// A server meets every m, so the cache starts again at this size.
  static constexpr size_t kMostShapes = 4096;

  struct Entry {
    GemmAlgorithms algorithms;
    int64_t best = 0;
    std::optional<uint64_t> tuning_generation = {};
  };

  State(Device device, DType out_dtype)
      : device(device), out_dtype(out_dtype), backend(gemm_backend_of(device)), chip(device_name(device)) {}

  [[nodiscard]] std::string tuning_key(const GemmShape& shape) const {
    return fmt::format("{} | scaled gemm, n {}, k {} | {} x {} -> {} | up to {} rows", chip, shape.n, shape.k,
                       to_string(shape.a_format), to_string(shape.b_format), to_string(out_dtype),
                       std::bit_ceil(static_cast<uint64_t>(shape.m)));
  }

  /// Calls `read` with the shape's entry, under the lock.
  template <class Read>
  auto with_entry(const GemmShape& shape, Read read) {
    check_gemm_shape(shape);
    const std::lock_guard lock(mutex);
    auto found = entries.find(shape);
    if (found == entries.end()) {
      if (entries.size() == kMostShapes) entries.clear();
      const bool is_empty = shape.m == 0 || shape.n == 0;
      found = entries.emplace(shape, Entry{is_empty ? GemmAlgorithms() : backend.algorithms(shape, out_dtype)}).first;
    }
    Entry& entry = found->second;
    if (const uint64_t generation = winners.generation(); entry.tuning_generation != generation) {
      // A winner only selects among the listed algorithms, so whatever the cache holds, the result is right.
      const auto& listed = entry.algorithms.listed;
      const auto winner =
          std::ranges::find(listed, winners.find(tuning_key(shape)),
                            [](const GemmAlgorithm& algorithm) { return std::optional(algorithm.identity); });
      entry.best = winner == listed.end() ? 0 : winner - listed.begin();
      entry.tuning_generation = generation;
    }
    return read(entry);
  }

  GemmAlgorithm algorithm(const GemmShape& shape, int64_t algo) {
    return with_entry(shape, [&](const Entry& entry) {
      const auto& [listed, fallback] = entry.algorithms;
      if (listed.empty()) return fallback;
      require(algo >= kBestAlgorithm && algo < std::ssize(listed),
              "the algorithm is {}, expected -1 for the best or 0 to {} for m = {}, n = {}, k = {}", algo,
              listed.size() - 1, shape.m, shape.n, shape.k);
      return listed[algo == kBestAlgorithm ? entry.best : algo];
    });
  }

  Device device;
  DType out_dtype;
  const GemmBackend& backend;
  std::string chip;
  Winners& winners = Winners::of_process();
  std::mutex mutex;
  std::map<GemmShape, Entry> entries;
};

ScaledGemmRunner::ScaledGemmRunner(Device device, DType out_dtype)
    : state_(std::make_shared<State>(device, out_dtype)) {
  check_value_dtype("the output", out_dtype);
}

int64_t ScaledGemmRunner::get_num_heuristic_algos(const GemmShape& shape) const {
  return state_->with_entry(shape, [](const State::Entry& entry) { return std::ssize(entry.algorithms.listed); });
}

int64_t ScaledGemmRunner::best_algo(const GemmShape& shape) const {
  return state_->with_entry(shape, [](const State::Entry& entry) { return entry.best; });
}

size_t ScaledGemmRunner::workspace_bytes(const GemmShape& shape, int64_t algo) const {
  return state_->algorithm(shape, algo).workspace_bytes;
}

void ScaledGemmRunner::run_gemm(const GemmCall& call, int64_t algo) const {
  const GemmAlgorithm algorithm = state_->algorithm(call.shape(), algo);
  check_gemm_call(call, state_->out_dtype, state_->device);
  if (call.workspace != nullptr) {
    check_buffer("workspace", call.workspace, kWorkspaceAlignment);
    require(call.workspace_bytes >= algorithm.workspace_bytes, "the workspace has {} bytes, but the algorithm needs {}",
            call.workspace_bytes, algorithm.workspace_bytes);
  }
  if (call.a.rows > 0 && call.b.rows > 0) state_->backend.multiply(call, state_->out_dtype, algorithm);
}

GemmTuning ScaledGemmRunner::tune(const GemmShape& shape, int threads) const {
  const int64_t count = std::max<int64_t>(get_num_heuristic_algos(shape), 1);
  require(shape.m > 0 && shape.n > 0, "m is {} and n is {}, expected at least 1 of each to tune for", shape.m, shape.n);
  size_t most_bytes = 0;
  for (int64_t algo = 0; algo < count; ++algo) most_bytes = std::max(most_bytes, workspace_bytes(shape, algo));
  const GemmBench bench(*this, {state_->device, nullptr, threads}, state_->out_dtype, shape, most_bytes);
  const RaceResult result = race(count, [&](size_t algo) { return bench.time_us(static_cast<int64_t>(algo)); });
  const auto winner = static_cast<int64_t>(result.winner);
  prefer(shape, winner);
  return {winner, result.favourite_us, result.winner_us};
}

void ScaledGemmRunner::prefer(const GemmShape& shape, int64_t algo) const {
  state_->winners.set(state_->tuning_key(shape), state_->algorithm(shape, algo).identity);
}

}  // namespace ttfuse
