// The kron kernel, for many tokens. A block keeps one 64 x n output patch, and each of its warpgroups takes its own
// tokens through every term: T = F_r X in registers, then Y += T S_r^T. One group converts T while another multiplies.
// One more group feeds them the terms.
#pragma once

#include "cuda/kron_passes.cuh"
#include "cuda/kron_store.cuh"
#include "cuda/term_ring.cuh"
#include "cuda/x_codes.cuh"

namespace ttfuse::cuda {

template <class T, class Ranks>
struct KronParams {
  const char* factors;
  uint32_t used_bytes;
  Input input;
  int padded_k, padded_j;
  int groups, lanes;
  uint32_t first_group, group_bytes, x_bytes, stage_bytes;
  uint32_t term_bytes, second_in_term, second_in_stage;
  int padded_m, padded_n;
  int terms, split_log2, stages, chunks;
  uint32_t x_buffers, x_chunk_bytes, staged_in_group;
  Output<T> output;
  Ranks ranks;
  const float* x_scale;  ///< Null unless x comes as the codes of an 8-bit kernel.
};

/// `Mma` is a warpgroup's two products for one tile, which may run asynchronously, and the copies that feed them.
/// The grid runs over a cluster's parts and the lanes of tokens along x, and over the patches along y and z.
template <class Mma, class Ranks>
class KronBlock {
  using T = typename Mma::Element;
  static constexpr int kTokens = Mma::kTile.tokens, kJ = Mma::kTile.j, kN = Mma::kTile.n;
  using X = XTile<T, kTokens, kJ, Mma::kLeftFirst>;
  using First = typename Mma::First;
  using Second = typename Mma::Second;
  using Sums = SumOf<Second>[kTokens][kN / 2];
  static constexpr bool kEncodes = sizeof(First) == 1;
  static constexpr bool kScales = std::is_same_v<T, __half> || Ranks::kOnDevice;

 public:
  __device__ explicit KronBlock(const KronParams<T, Ranks>& params)
      : p_(params),
        group_(uniform(threadIdx.x / kWarpgroupThreads)),
        split_log2_(kEncodes ? 0 : Inbox::split_log2(p_.split_log2)),
        part_(blockIdx.x & ((1 << split_log2_) - 1)),
        planned_terms_(share_of(p_.terms)),
        streams_(Ranks::kOnDevice ? 1 : uniform(planned_terms_.count > p_.stages)) {}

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
  struct Terms {
    int begin, count;
  };

  __device__ Terms share_of(int terms) const {
    const int begin = part_ * terms >> split_log2_;
    return {begin, uniform(((part_ + 1) * terms >> split_log2_) - begin)};
  }

  /// A low rank on the device leaves some of a cluster's blocks no term. Each runs another's and drops the sums, which
  /// spares the products a branch.
  __device__ Terms own_terms(const ActiveRank& rank) const {
    if constexpr (!Ranks::kOnDevice) return planned_terms_;
    const Terms share = share_of(rank.terms);
    return {share.begin, max(share.count, 1)};
  }

  __device__ void drop_if_not_own(const ActiveRank& rank, Sums& y) const {
    if (share_of(rank.terms).count > 0) return;
#pragma unroll
    for (int i = 0; i < kTokens * kN / 2; ++i) (&y[0][0])[i] = 0;
  }

  __device__ RingCursor ring() const {
    return {shared_base() + KronSmem::kHeaderBytes, p_.stage_bytes, streams_ ? p_.stages : planned_terms_.count};
  }

  /// Read afresh, or the compiler would keep addresses made from it in registers that the products need.
  __device__ static unsigned thread() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index % kWarpgroupThreads;
  }

  __device__ KronStore<T, kTokens, kN, Mma::kLeftFirst, kScales> store() const {
    return {p_.output, static_cast<int>(blockIdx.y) * kKronRows, static_cast<int>(blockIdx.z) * kN, group_, thread()};
  }

  __device__ Passes<Ranks> passes() const {
    return {p_.ranks,
            {(blockIdx.x >> split_log2_) * kTokens, static_cast<uint32_t>(p_.lanes) * kTokens,
             static_cast<uint32_t>(p_.input.tokens), p_.groups},
            group_};
  }

  /// The feeding warps have set up the barriers once they arrive here.
  template <bool kWaits>
  __device__ void meet_feeder() const {
    const int threads = (p_.groups + 1) * kWarpgroupThreads;
    if constexpr (kWaits)
      asm volatile("bar.sync 0, %0;" ::"r"(threads) : "memory");
    else
      asm volatile("bar.arrive 0, %0;" ::"r"(threads) : "memory");
  }

  /// Each warp serves every fourth stage: setting up a barrier and starting a copy each take as long as a small
  /// product. Rows past the factors' ends are not copied. What is there instead only reaches outputs that are dropped.
  __device__ void feed() const {
    const uint32_t warp = warp_index() % 4;
    RingCursor cursor = ring();
#pragma unroll 1
    for (uint32_t stage = cursor.stage() + warp * p_.stage_bytes; stage < cursor.end(); stage += 4 * p_.stage_bytes) {
      if (lane_index() == 0) RingCursor::filled(stage).init(Mma::kCopyArrivals);
      if (lane_index() == 0 && streams_) RingCursor::emptied(stage).init(4 * Mma::kReleasingLanes * p_.groups);
    }
    Mma::fence_barriers();
    __syncwarp();
    meet_feeder<false>();
    if (split_log2_ > 0) Inbox{}.open(false, 0);

    const uint32_t m_begin = blockIdx.y * kKronRows, n_begin = blockIdx.z * kN;
    const uint32_t first_row_bytes = p_.padded_k * sizeof(First), second_row_bytes = p_.padded_j * sizeof(Second);
    const uint32_t first_bytes = min(kKronRows, p_.padded_m - m_begin) * first_row_bytes;
    const uint32_t second_bytes = min(kN, p_.padded_n - n_begin) * second_row_bytes;
    uint32_t index = 0;
    bool is_first_lap = true;
    Passes<Ranks> passes = this->passes();
    Pass pass = passes.next();
#pragma unroll 1
    do {
      const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, pass.rank);
      const Terms own = own_terms(rank);
#pragma unroll 1
      for (int term = own.begin; term < own.begin + own.count; ++term) {
        if (index % 4 == warp) {
          if (!is_first_lap) RingCursor::emptied(cursor.stage()).wait(cursor.parity() ^ 1);
          const char* source = rank.factors + term * p_.term_bytes;
          Mma::copy_term(RingCursor::filled(cursor.stage()),
                         {RingCursor::first_factor(cursor.stage()), source + m_begin * first_row_bytes, first_bytes},
                         {cursor.stage() + p_.second_in_stage,
                          source + (p_.second_in_term + n_begin * second_row_bytes), second_bytes});
        }
        cursor.advance(1);
        if (++index == p_.stages) {
          // Under a race checker, the cluster's barrier opens only once every thread that still runs waits at it.
          if (is_first_lap && split_log2_ > 0) Inbox::wait_until_open();
          index = 0;
          is_first_lap = false;
        }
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
      if (token < p_.input.tokens) {
        if (kEncodes && p_.x_scale != nullptr)
          X::load_codes(p_.input, p_.padded_k, p_.padded_j, tile, token, thread());
        else
          X::load(p_.input, p_.padded_k, p_.padded_j, tile, token, thread());
      }
      commit_copies();
    };
#pragma unroll 1
    for (uint32_t i = 0; i < p_.x_buffers; ++i) load_next_x(memory + i * p_.x_bytes);

    store().prefetch_bias();
    const Inbox inbox{{shared_base() + 8 * group_}};
    if (split_log2_ > 0) {
      constexpr uint32_t kPatchBytes = sizeof(Sums) * kWarpgroupThreads;
      inbox.open(thread() == 0, kPatchBytes - (kPatchBytes >> split_log2_));
      Inbox::wait_until_open();
    }
    meet_feeder<true>();

    RingCursor cursor = ring();
    uint32_t x_offset = 0;
#pragma unroll 1
    for (Pass pass = passes.next(); pass.exists; pass = passes.next()) {
      const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, pass.rank);
      if (pass.token < p_.input.tokens) {
        if constexpr (kEncodes) {
          multiply_codes(cursor, pass.token, memory, load_next_x);
          continue;
        } else {
          const float scale = rank.load_scale<T>();
          if (p_.x_buffers == 1)
            wait_for_copies<0>();
          else
            wait_for_copies<1>();
          Mma::fence_x();
          sync_warpgroup(group_);
          Sums y;
          contract(cursor, own_terms(rank).count, memory + x_offset, y);
          if (split_log2_ > 0) {
            if constexpr (Ranks::kOnDevice) drop_if_not_own(rank, y);
            return store().store_summed(y, scale, pass.token, inbox, memory + p_.staged_in_group, split_log2_, part_);
          }
          // The store's barrier shows that every warp is done with this x.
          store().store(y, scale, pass.token, memory + p_.staged_in_group);
        }
      } else if (streams_) {
        // A group with no tokens in this pass still lets the others' terms stream.
#pragma unroll 1
        for (int term = own_terms(rank).count; term > 0; --term) release(acquire(cursor));
      }
      load_next_x(memory + x_offset);
      x_offset = (p_.x_buffers - 1) * p_.x_bytes - x_offset;
    }
  }

  /// One pass of an 8-bit kernel. The products read x's codes, so its one buffer fills again meanwhile.
  template <class Load>
  __device__ void multiply_codes(RingCursor& cursor, uint32_t token, uint32_t memory, Load load_next_x) const {
    CodeScales pack = *reinterpret_cast<const CodeScales*>(p_.factors - CodePlacement::kScalesBytes);
    if (p_.x_scale != nullptr) pack.output *= *p_.x_scale;
    const uint32_t codes = memory + p_.x_bytes;
    wait_for_copies<0>();
    const auto encode = [&]<class Source>(Source) {
      using Encoder = XCodes<Source, First, kIsInteger<Second>, kTokens, kJ>;
      const Encoder encoder{memory, codes, p_.padded_k / kCodedDepth, p_.chunks, group_, thread()};
      return encoder.encode(pack, [] { Mma::fence_x(); });
    };
    const auto scales = p_.x_scale != nullptr ? encode(First{}) : encode(T{});
    load_next_x(memory);
    Sums sums;
    contract(cursor, planned_terms_.count, codes, sums, scales);
    float y[kTokens][kN / 2];
#pragma unroll
    for (int g = 0; g < kTokens; ++g) {
#pragma unroll
      for (int i = 0; i < kN / 2; ++i) y[g][i] = real_of(sums[g][i]) * scales.output[g];
    }
    store().store(y, 1, token, memory + p_.staged_in_group);
  }

  __device__ uint32_t acquire(RingCursor& cursor) const { return cursor.acquire(streams_); }

  __device__ void release(uint32_t stage) const {
    if (!streams_) return;
    __syncwarp();
    if (lane_index() < Mma::kReleasingLanes) RingCursor::emptied(stage).arrive();
  }

  /// One chunk of one term.
  struct Step {
    uint32_t stage;
    int chunk;
  };

  /// A lone warpgroup on a small tile is bound by the instructions that it issues, so the usual depths have loops of
  /// their own, which need no branch on the shape.
  __device__ void contract(RingCursor& cursor, int terms, uint32_t x, Sums& y, const auto&... scales) const {
    if constexpr (kEncodes) {
      if (kJ > 16 && p_.chunks == 1 && p_.padded_k == 64) return contract_with<4>(cursor, terms, x, y, scales...);
      if (kJ > 16 && p_.chunks == 1 && p_.padded_k == 128) return contract_with<8>(cursor, terms, x, y, scales...);
      if (kJ == 16 && p_.chunks == 1 && p_.padded_k == 256) return contract_with<16>(cursor, terms, x, y, scales...);
    } else if constexpr (Mma::kTile.depth == 2) {
      if (p_.chunks == 1 && p_.padded_k == 64) return contract_with<4>(cursor, terms, x, y);
      if (kJ <= 32 && p_.chunks == 1 && p_.padded_k == 32) return contract_with<2>(cursor, terms, x, y);
    }
    contract_with<0>(cursor, terms, x, y, scales...);
  }

  /// kSteps is the depth over 16, for one chunk. 0 takes any shape.
  template <int kSteps>
  __device__ void contract_with(RingCursor& cursor, int terms, uint32_t x, Sums& y, const auto&... scales) const {
    using Intermediate = SumOf<First>[kTokens * kJ / 2];
    const Mma mma(kSteps > 0 ? 16 * kSteps : uniform(p_.padded_k), kSteps > 0 ? kJ : p_.padded_j, scales...);
    const int chunks = kSteps > 0 ? 1 : uniform(p_.chunks);
    Step step{acquire(cursor), 0};
    uint32_t spent_stage = 0;  // One that only products still in flight may need.
    bool has_sums = false;
    const auto first = [&](Intermediate& t, Step of) {
      mma.template first<kSteps>(t, RingCursor::first_factor(of.stage), x + of.chunk * p_.x_chunk_bytes);
    };
    const auto second = [&](const Intermediate& t) {
      mma.second(y, t, step.stage + p_.second_in_stage + step.chunk * kJ * kBrickRows * sizeof(Second), has_sums);
      has_sums = true;
    };
    // Starts this step's second product and the next step's first. With one intermediate they must go in that order,
    // and the tensor cores have nothing from this group during the conversion.
    const auto advance = [&](Intermediate& t, Intermediate& next_t) {
      const Step next =
          kSteps > 0 || step.chunk + 1 == chunks ? Step{acquire(cursor), 0} : Step{step.stage, step.chunk + 1};
      if constexpr (Mma::kTile.depth == 1) {
        Mma::template wait<0>(t);
        second(t);
        first(next_t, next);
        Mma::template wait<1>();
        if (next.chunk == 0) release(step.stage);
      } else {
        first(next_t, next);
        Mma::template wait<1>(t);
        second(t);
        if (spent_stage != 0) release(spent_stage);
        spent_stage = next.chunk == 0 ? step.stage : 0;
      }
      step = next;
    };
    const auto finish = [&](Intermediate& t) {
      Mma::template wait<0>(t);
      second(t);
      if (spent_stage != 0) release(spent_stage);
      Mma::template wait<0>(reinterpret_cast<SumOf<Second>(&)[kTokens * kN / 2]>(y));
      release(step.stage);
    };

    Intermediate t[Mma::kTile.depth];
    first(t[0], step);
    int steps = terms * chunks;
#pragma unroll 1
    for (; steps > Mma::kTile.depth; steps -= Mma::kTile.depth) {
      advance(t[0], t[Mma::kTile.depth - 1]);
      if constexpr (Mma::kTile.depth == 2) advance(t[1], t[0]);
    }
    if constexpr (Mma::kTile.depth == 2) {
      if (steps == 2) {
        advance(t[0], t[1]);
        return finish(t[1]);
      }
    }
    finish(t[0]);
  }

  const KronParams<T, Ranks>& p_;
  const int group_, split_log2_, part_;
  const Terms planned_terms_;
  const uint32_t streams_;
};

template <class Mma, class Ranks>
__global__ __launch_bounds__((Mma::kMaxGroups + 1) * kWarpgroupThreads, 1) void kron_kernel(
    const __grid_constant__ KronParams<typename Mma::Element, Ranks> params) {
  if (!Ranks::kOnDevice) prefetch_together(params.factors, params.used_bytes, threadIdx.x / 32);
  params.ranks.prefetch_packs(params.factors, threadIdx.x / 32);
  KronBlock<Mma, Ranks>(params).run();
}

}  // namespace ttfuse::cuda
