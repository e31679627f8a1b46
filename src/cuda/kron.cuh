// The kron kernel, for many tokens. A block keeps one 64 x n output patch, and each of its warpgroups takes its own
// tokens through every term: T = F_r X in registers, then Y += T S_r^T. One group converts T while another multiplies.
// One more warp feeds them the terms.
#pragma once

#include "cuda/kron_passes.cuh"
#include "cuda/kron_store.cuh"
#include "cuda/term_ring.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

template <class T, class Ranks>
struct KronParams {
  Input input;
  int padded_k, padded_j;
  int groups, lanes;
  uint32_t first_group, group_bytes, x_bytes, stage_bytes;
  const char* factors;
  uint32_t term_bytes, second_in_term, second_in_stage;
  int padded_m, padded_n;
  int terms, split_log2, stages, chunks;
  uint32_t x_buffers, x_chunk_bytes, staged_in_group;
  Output<T> output;
  Ranks ranks;
};

/// `Mma` is a warpgroup's two products for one tile, which may run asynchronously, and the copies that feed them.
/// The grid runs over a cluster's parts and the lanes of tokens along x, and over the patches along y and z.
template <class Mma, class Ranks>
class KronBlock {
  using T = typename Mma::Element;
  static constexpr int kTokens = Mma::kTile.tokens, kJ = Mma::kTile.j, kN = Mma::kTile.n;
  using X = XTile<T, kTokens, kJ, Mma::kLeftFirst>;
  using Sums = float[kTokens][kN / 2];

 public:
  __device__ explicit KronBlock(const KronParams<T, Ranks>& params)
      : p_(params),
        group_(warp_index() / 4),
        split_log2_(Ranks::kOnDevice ? 0 : p_.split_log2),
        part_(blockIdx.x & ((1 << split_log2_) - 1)),
        term_begin_(part_ * p_.terms >> split_log2_),
        streams_(Ranks::kOnDevice || own_terms(p_.terms) > p_.stages) {}

  __device__ void run() const {
    if (group_ == p_.groups) {
      Mma::give_registers();
      feed();
    } else {
      Mma::take_registers();
      multiply();
    }
  }

 private:
  /// This block's share of a rank's terms.
  __device__ int own_terms(int terms) const { return ((part_ + 1) * terms >> split_log2_) - term_begin_; }

  __device__ RingCursor ring() const {
    return {shared_base() + KronSmem::kHeaderBytes, p_.stage_bytes, streams_ ? p_.stages : own_terms(p_.terms)};
  }

  /// Read afresh, or the compiler would keep addresses made from it in registers that the products need.
  __device__ static unsigned thread() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index % kWarpgroupThreads;
  }

  __device__ KronStore<T, kTokens, kN, Mma::kLeftFirst> store() const {
    return {p_.output, static_cast<int>(blockIdx.y) * kKronRows, static_cast<int>(blockIdx.z) * kN, group_, thread()};
  }

  __device__ Passes<Ranks> passes() const {
    return {p_.ranks,
            {(blockIdx.x >> split_log2_) * kTokens, static_cast<uint32_t>(p_.lanes) * kTokens,
             static_cast<uint32_t>(p_.input.tokens), p_.groups},
            group_};
  }

  /// The feeding warp has set up the barriers once it arrives here.
  template <bool kWaits>
  __device__ void meet_feeder() const {
    const int threads = p_.groups * kWarpgroupThreads + 32;
    if constexpr (kWaits)
      asm volatile("bar.sync 0, %0;" ::"r"(threads) : "memory");
    else
      asm volatile("bar.arrive 0, %0;" ::"r"(threads) : "memory");
  }

  /// Rows past the factors' ends are not copied. What is there instead only reaches outputs that are dropped.
  __device__ void feed() const {
    if (threadIdx.x % kWarpgroupThreads >= 32) return;
    RingCursor cursor = ring();
    if (lane_index() < p_.stages) {
      RingCursor::filled(cursor.stage() + lane_index() * p_.stage_bytes).init(Mma::kCopyArrivals);
      RingCursor::emptied(cursor.stage() + lane_index() * p_.stage_bytes).init(4 * p_.groups);
    }
    Mma::fence_barriers();
    __syncwarp();
    meet_feeder<false>();
    if (split_log2_ > 0) Inbox{}.open(false, 0);

    const uint32_t m_begin = blockIdx.y * kKronRows, n_begin = blockIdx.z * kN;
    const uint32_t first_row_bytes = p_.padded_k * sizeof(T), second_row_bytes = p_.padded_j * sizeof(T);
    const uint32_t first_bytes = min(kKronRows, p_.padded_m - m_begin) * first_row_bytes;
    const uint32_t second_bytes = min(kN, p_.padded_n - n_begin) * second_row_bytes;
    int free_stages = p_.stages;
    Passes<Ranks> passes = this->passes();
    Pass pass = passes.next();
#pragma unroll 1
    do {
      const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, pass.rank);
#pragma unroll 1
      for (int term = term_begin_; term < term_begin_ + own_terms(rank.terms); ++term) {
        if (free_stages == 0)
          RingCursor::emptied(cursor.stage()).wait(cursor.parity() ^ 1);
        else
          --free_stages;
        const char* source = rank.factors + term * p_.term_bytes;
        Mma::copy_term(RingCursor::filled(cursor.stage()),
                       {RingCursor::first_factor(cursor.stage()), source + m_begin * first_row_bytes, first_bytes},
                       {cursor.stage() + p_.second_in_stage, source + (p_.second_in_term + n_begin * second_row_bytes),
                        second_bytes});
        cursor.advance(true);
      }
    } while (streams_ && (pass = passes.next()).exists);
    Mma::finish_copies();
  }

  __device__ void multiply() const {
    const uint32_t memory = shared_base() + p_.first_group + group_ * p_.group_bytes;
    Passes<Ranks> passes = this->passes();
    Passes<Ranks> passes_ahead = passes;
    const auto load_next_x = [&](uint32_t tile) {
      const uint32_t token = passes_ahead.next().token;
      if (token < p_.input.tokens) X::load(p_.input, p_.padded_k, p_.padded_j, tile, token, thread());
      commit_copies();
    };
#pragma unroll 1
    for (uint32_t i = 0; i < p_.x_buffers; ++i) load_next_x(memory + i * p_.x_bytes);

    store().prefetch_bias();
    const Inbox inbox{{shared_base() + 8 * group_}};
    if (split_log2_ > 0) {
      inbox.open(thread() == 0, sizeof(Sums) * kWarpgroupThreads);
      Inbox::wait_until_open();
    }
    meet_feeder<true>();

    RingCursor cursor = ring();
    uint32_t x_offset = 0;
#pragma unroll 1
    for (Pass pass = passes.next(); pass.exists; pass = passes.next()) {
      const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, pass.rank);
      if (pass.token < p_.input.tokens) {
        const float scale = rank.load_scale<T>();
        if (p_.x_buffers == 1)
          wait_for_copies<0>();
        else
          wait_for_copies<1>();
        Mma::fence_x();
        sync_warpgroup(group_);
        Sums y;
        contract(cursor, own_terms(rank.terms), memory + x_offset, y);
        if (split_log2_ > 0)
          return store().store_summed(y, scale, pass.token, inbox, memory + p_.staged_in_group, split_log2_, part_);
        // The store's barrier shows that every warp is done with this x.
        store().store(y, scale, pass.token, memory + p_.staged_in_group);
      } else if (streams_) {
        // A group with no tokens in this pass still lets the others' terms stream.
#pragma unroll 1
        for (int term = own_terms(rank.terms); term > 0; --term) release(acquire(cursor));
      }
      load_next_x(memory + x_offset);
      x_offset = (p_.x_buffers - 1) * p_.x_bytes - x_offset;
    }
  }

  __device__ uint32_t acquire(RingCursor& cursor) const {
    const uint32_t stage = cursor.stage();
    RingCursor::filled(stage).wait(cursor.parity());
    cursor.advance(streams_);
    return stage;
  }

  __device__ static void release(uint32_t stage) {
    __syncwarp();
    if (lane_index() == 0) RingCursor::emptied(stage).arrive();
  }

  /// Each step queues one chunk's second product together with the next chunk's first, so it waits only once.
  __device__ void contract(RingCursor& cursor, int terms, uint32_t x, Sums& y) const {
    const Mma mma(p_.padded_k, p_.padded_j);
    float t[kTokens * kJ / 2];
    bool has_sums = false;
    const auto second = [&](uint32_t stage, int chunk) {
      Mma::template wait<0>(t);
      mma.second(y, t, stage + p_.second_in_stage + chunk * kJ * kBrickRows * sizeof(T), has_sums);
      has_sums = true;
    };

    uint32_t stage = acquire(cursor);
    int chunk = 0;
    mma.first(t, RingCursor::first_factor(stage), x);
#pragma unroll 1
    for (int steps = terms * p_.chunks; steps > 1; --steps) {
      const int next_chunk = chunk + 1 == p_.chunks ? 0 : chunk + 1;
      const uint32_t next_stage = next_chunk == 0 ? acquire(cursor) : stage;
      second(stage, chunk);
      mma.first(t, RingCursor::first_factor(next_stage), x + next_chunk * p_.x_chunk_bytes);
      Mma::template wait<1>();
      if (next_chunk == 0) release(stage);
      chunk = next_chunk;
      stage = next_stage;
    }
    second(stage, chunk);
    Mma::template wait<0>(reinterpret_cast<float(&)[kTokens * kN / 2]>(y));
    release(stage);
  }

  const KronParams<T, Ranks>& p_;
  const int group_, split_log2_, part_, term_begin_;
  const bool streams_;
};

template <class Mma, class Ranks>
__global__ __launch_bounds__(Mma::kMaxGroups* kWarpgroupThreads + Mma::kFeederThreads, 1) void kron_kernel(
    const __grid_constant__ KronParams<typename Mma::Element, Ranks> params) {
  KronBlock<Mma, Ranks>(params).run();
}

template <template <class, int, int, int, bool> class Mma, class T, const auto& kTiles, class Ranks>
void launch_kron_with(const Job& job, const Ranks& ranks) {
  const Tiling& tiling = job.plan.tiling;
  const Factoring& f = job.plan.factors;
  const auto [first, second, elements] = placement_of(job.layout());
  const KronSmem smem(job.layout(), sizeof(T), tiling);
  const auto bytes = [](int64_t count) { return static_cast<uint32_t>(count); };
  const KronParams<T, Ranks> params{.input = Input(job),
                                    .padded_k = first.padded_columns,
                                    .padded_j = second.padded_columns,
                                    .groups = tiling.warps / 4,
                                    .lanes = tiling.lanes,
                                    .first_group = bytes(smem.groups),
                                    .group_bytes = bytes(smem.group_bytes),
                                    .x_bytes = bytes(smem.x_bytes),
                                    .stage_bytes = bytes(smem.stage_bytes),
                                    .factors = reinterpret_cast<const char*>(job.factors()),
                                    .term_bytes = bytes(second.term_stride * sizeof(T)),
                                    .second_in_term = bytes(second.base * sizeof(T)),
                                    .second_in_stage = bytes(smem.second_in_stage),
                                    .padded_m = first.padded_rows,
                                    .padded_n = second.padded_rows,
                                    .terms = static_cast<int>(f.terms),
                                    .split_log2 = std::countr_zero<unsigned>(tiling.split),
                                    .stages = tiling.stages,
                                    .chunks = second.padded_columns / tiling.j,
                                    .x_buffers = bytes(tiling.x_buffers),
                                    .x_chunk_bytes = bytes(smem.x_chunk_bytes),
                                    .staged_in_group = bytes(smem.staged_in_group),
                                    .output = Output<T>(job),
                                    .ranks = ranks};
  const auto launch_with = [&]<class Products>(std::type_identity<Products>) {
    const Grid grid{dim3(tiling.lanes * tiling.split, ceil_div(f.m, kKronRows), ceil_div(f.n, tiling.n)),
                    dim3(tiling.warps * 32 + Products::kFeederThreads), job.plan.smem_bytes, tiling.split};
    launch<kron_kernel<Products, Ranks>>(grid, job.call.stream, params);
  };
  with_tile<kTiles>({tiling.tokens, tiling.j, tiling.n}, [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    if constexpr (sizeof(T) == 2 && !Ranks::kOnDevice) {
      if (f.first == Side::left) return launch_with(std::type_identity<Mma<T, kTile.tokens, kTile.j, kTile.n, true>>{});
    }
    launch_with(std::type_identity<Mma<T, kTile.tokens, kTile.j, kTile.n, false>>{});
  });
}

template <template <class, int, int, int, bool> class Mma, class T, const auto& kTiles, const auto& kDeviceRankTiles>
void launch_kron(const Job& job) {
  if (job.plan.rank_source == RankSource::host) return launch_kron_with<Mma, T, kTiles>(job, HostRank(job));
  launch_kron_with<Mma, T, kDeviceRankTiles>(job, DeviceRanks(job));
}

}  // namespace ttfuse::cuda
