#include "cpu/schedule.hpp"

#include <functional>

namespace ttfuse::cpu {
namespace {

/// Halves `size`, in whole `unit`s, unless that would take it below `least`.
bool halve(int64_t& size, int64_t unit, int64_t least) {
  const int64_t half = round_up(ceil_div(size, 2), unit);
  if (half < least || half >= size) return false;
  size = half;
  return true;
}

/// The blocks and chunks of a job. It starts from the plan's tiling and shrinks the blocks until the team is busy.
class Grid {
 public:
  Grid(const Job& job, int64_t threads)
      : job_(job), threads_(threads), tokens_(job.tiling.tokens), m_(job.tiling.m), n_(job.tiling.n) {
    const int64_t lanes = job.kernels.traits.lanes;
    const int64_t least_tokens = ceil_div(job.kernels.traits.tile_rows, job.tiling.j);
    const auto halve_m = [&](int64_t least) { return !job.terms_share_strips() && halve(m_, lanes, least); };
    // In order of cost: blocks that still fill the tiles, then an exchange of sums, then work that is repeated.
    while (!is_balanced(blocks())) {
      if (halve(tokens_, 1, least_tokens) || halve_m(2 * lanes)) continue;
      if (can_share_sums() && is_balanced(blocks() * chunks())) break;
      if (halve_m(lanes)) continue;
      if (blocks() * (can_share_sums() ? chunks() : 1) >= threads || job.cascades || !halve(n_, lanes, lanes)) break;
    }
  }

  [[nodiscard]] int64_t blocks() const { return ceil_div(job_.call.tokens, tokens_) * m_blocks() * n_blocks(); }
  [[nodiscard]] int64_t chunks() const { return ceil_div(job_.factors.terms, job_.tiling.stages) * j_chunks(); }
  [[nodiscard]] bool shares_sums() const { return !is_balanced(blocks()) && can_share_sums(); }
  [[nodiscard]] int64_t block_floats() const { return tokens_ * m_ * n_; }

  /// Neighbours along n come together, since they have the same intermediate.
  [[nodiscard]] Block block(int64_t index) const {
    return {block_of(job_.call.tokens, tokens_, index / n_blocks() / m_blocks()),
            block_of(job_.factors.m, m_, index / n_blocks() % m_blocks()),
            block_of(job_.factors.n, n_, index % n_blocks())};
  }

  [[nodiscard]] Chunk chunk(int64_t index) const {
    return {block_of(job_.factors.terms, job_.tiling.stages, index / j_chunks()),
            block_of(job_.factors.j, job_.tiling.j, index % j_chunks())};
  }

 private:
  [[nodiscard]] int64_t m_blocks() const { return ceil_div(job_.factors.m, m_); }
  [[nodiscard]] int64_t n_blocks() const { return ceil_div(job_.factors.n, n_); }
  [[nodiscard]] int64_t j_chunks() const { return ceil_div(job_.factors.j, job_.tiling.j); }
  /// Whether threads idle for at most a fifth of the time.
  [[nodiscard]] bool is_balanced(int64_t tasks) const { return 5 * tasks >= 4 * round_up(tasks, threads_); }
  [[nodiscard]] bool can_share_sums() const {
    const int64_t parts = blocks() * chunks();
    return chunks() > 1 && parts <= int64_t{std::tuple_size_v<PartialSums>} &&
           ceil_div(parts, threads_) * block_floats() <= kCpuSumFloats;
  }

  const Job& job_;
  int64_t threads_, tokens_, m_, n_;
};

void run_blocks(const Grid& grid, Contraction& contraction, const Team& team, float* sums) {
  const Range own = team.share(grid.blocks());
  for (int64_t index = own.begin; index < own.end; ++index) {
    const Block block = grid.block(index);
    for (int64_t chunk = 0; chunk < grid.chunks(); ++chunk) {
      contraction.contract(block, grid.chunk(chunk), sums, chunk > 0);
    }
    contraction.finish(block, sums);
  }
}

/// For too few blocks. Each chunk's part is kept apart, then all are added in the order that run_blocks adds them.
void run_chunks(const Grid& grid, Contraction& contraction, const Team& team, float* sums, PartialSums& partials) {
  const int64_t chunks = grid.chunks();
  const Range own = team.share(grid.blocks() * chunks);
  for (int64_t part = own.begin; part < own.end; ++part, sums += grid.block_floats()) {
    partials[part] = sums;
    contraction.contract(grid.block(part / chunks), grid.chunk(part % chunks), sums, false);
  }
  team.barrier();
  for (int64_t block = 0; block < grid.blocks(); ++block) {
    const auto [begin, end] = team.share(contraction.sum_floats(grid.block(block)), kMaxLanes);
    float* total = partials[block * chunks];
    for (const float* part : std::span(partials).subspan(block * chunks + 1, chunks - 1)) {
      std::transform(total + begin, total + end, part + begin, total + begin, std::plus{});
    }
  }
  // After this no thread reads another's stack.
  team.barrier();
  for (int64_t part = round_up(own.begin, chunks); part < own.end; part += chunks) {
    contraction.finish(grid.block(part / chunks), partials[part]);
  }
}

}  // namespace

void run_share(const Job& job, Contraction& contraction, const Team& team, PartialSums& partials) {
  const Grid grid(job, team.size);
  alignas(64) std::array<float, kCpuSumFloats> sums;
  if (grid.shares_sums()) {
    run_chunks(grid, contraction, team, sums.data(), partials);
  } else {
    run_blocks(grid, contraction, team, sums.data());
  }
}

}  // namespace ttfuse::cpu
