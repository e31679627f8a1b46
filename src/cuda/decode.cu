// The decode kernel on a pack. The block's x, y and z axes share out k, j and the terms, and a cluster's blocks share
// out the terms further.
#include "cuda/decode.cuh"
#include "cuda/ranks.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {
namespace {

/// Each 64 bytes of these costs a miss in the constant cache, so they are small and in the order of use.
template <class T, class Ranks>
struct DecodeParams {
  const char* factors;
  uint32_t pair_bytes, second_in_pair, first_row_bytes, second_row_bytes;
  int split_log2, padded_n;
  Input input;
  int terms;
  uint8_t k_warps, j_warps, term_warps, warps;
  Output<T> output;
  bool has_later_units;
  Ranks ranks;
};

template <class T, class Ranks, int kTokens, int kJ, int kN, int kKBytes, bool kAligned>
class DecodeBlock {
  using Unit = DecodeUnit<T, kTokens, kJ, kN, kKBytes>;
  static constexpr int kValues = kTokens * kN * kDecodeRows;
  static constexpr int kPatchBytes = kValues * sizeof(float);

 public:
  using Params = DecodeParams<T, Ranks>;
  static constexpr int kMaxThreads = 32 * max_decode_warps({kTokens, kJ, kN, kKBytes}, sizeof(T));

  __device__ explicit DecodeBlock(const Params& params)
      : p_(params),
        part_(blockIdx.x & ((1 << p_.split_log2) - 1)),
        m_begin_((blockIdx.x >> p_.split_log2) * kDecodeRows),
        n_begin_(blockIdx.y * kN),
        token_(blockIdx.z * kTokens),
        warp_((threadIdx.z * p_.j_warps + threadIdx.y) * p_.k_warps + threadIdx.x / 32),
        thread_(warp_ * 32 + lane_index()) {}

  __device__ void run() const {
    const int first_pair = (threadIdx.z << p_.split_log2) + part_;
    int pair = first_pair;
    int j = threadIdx.y * kJ;
    int k = threadIdx.x / 32 * Unit::kK;
    Unit unit;
    const int asked_rank = p_.ranks.read(token_);
    if (Ranks::kOnDevice) unit.template load_x<T, kAligned>(p_.input, token_, j, k);
    const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, asked_rank);
    const uint32_t own = lane_index() * 16;
    const PatchFactors factors{rank.factors + ((blockIdx.x >> p_.split_log2) * p_.first_row_bytes + own),
                               rank.factors + (p_.second_in_pair + blockIdx.y * (kN / 16) * p_.second_row_bytes + own),
                               p_.pair_bytes,
                               p_.pair_bytes,
                               p_.second_row_bytes,
                               p_.padded_n - n_begin_};
    // The warps are counted for the highest rank.
    const bool has_unit = !Ranks::kOnDevice || 2 * pair < rank.terms;
    if (has_unit) unit.load_factors(factors, pair, j, k, p_.input.k - k);
    if (!Ranks::kOnDevice) unit.template load_x<T, kAligned>(p_.input, token_, j, k);

    // All this is hidden behind those loads.
    prefetch_later_units(rank);
    const Inbox inbox{{shared_base()}};
    if (p_.split_log2 > 0) inbox.open(thread_ == 0, kPatchBytes);
    const float scale = rank.load_scale<T>();
    const auto first_slot = slot(thread_);

    typename Unit::Sums y = {};
#pragma unroll 1
    while (has_unit) {
      unit.accumulate(y, 2 * pair + 1 < rank.terms);
      pair += p_.term_warps << p_.split_log2;
      if (2 * pair >= rank.terms) {
        pair = first_pair;
        k += p_.k_warps * Unit::kK;
        if (k >= p_.input.k) {
          k = threadIdx.x / 32 * Unit::kK;
          j += p_.j_warps * kJ;
          if (j >= p_.input.j) break;
        }
        unit.template load_x<T, kAligned>(p_.input, token_, j, k);
      }
      unit.load_factors(factors, pair, j, k, p_.input.k - k);
    }

    const uint32_t staged = shared_base() + kDecodeBarrierBytes;
    Unit::stage(staged + warp_ * kPatchBytes, y);
    __syncthreads();
    if (p_.split_log2 == 0) return store(staged, p_.warps, false, first_slot, scale);

    const uint32_t received = staged + p_.warps * kPatchBytes;
    Inbox::wait_until_open();
#pragma unroll 1
    for (int i = thread_; i < kValues; i += p_.warps * 32) {
      inbox.send(owner_of(i), received + part_ * kPatchBytes + i * sizeof(float),
                 sum_in_shared<float, 8>(staged + i * sizeof(float), kPatchBytes, p_.warps));
    }
    inbox.barrier.wait(0);
    store(received, 1 << p_.split_log2, true, first_slot, scale);
  }

 private:
  __device__ int owner_of(int value) const { return value / 16 & ((1 << p_.split_log2) - 1); }

  __device__ auto slot(int value) const { return slot_in_patch<kN>(p_.output, value, token_, m_begin_, n_begin_); }

  /// A warp with several units would wait for device memory on each, so the grid asks L2 for the whole pack at once.
  __device__ void prefetch_later_units(const ActiveRank& rank) const {
    if (!p_.has_later_units) return;
    const uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const uint64_t at = (uint64_t{block} * p_.warps * 32 + thread_) * 64;
    if (at < (rank.terms + 1) / 2 * p_.pair_bytes) prefetch(rank.factors + at);
  }

  __device__ void store(uint32_t patches, int count, bool owned_only, typename Output<T>::Slot slot,
                        float scale) const {
#pragma unroll 1
    for (int i = thread_; i < kValues;) {
      if (!owned_only || owner_of(i) == part_) {
        p_.output.store(slot, scale * sum_in_shared<float, 8>(patches + i * sizeof(float), kPatchBytes, count));
      }
      i += p_.warps * 32;
      if (i < kValues) slot = this->slot(i);
    }
  }

  const Params& p_;
  const int part_, m_begin_, n_begin_, token_, warp_, thread_;
};

template <class Block>
__global__ __launch_bounds__(Block::kMaxThreads,
                             1) void decode_kernel(const __grid_constant__ typename Block::Params params) {
  Block(params).run();
}

template <class T, const auto& kTiles, class Ranks>
void launch_with(const Job& job, const Ranks& ranks) {
  const Tiling& tiling = job.plan.tiling;
  const Factoring& f = job.plan.factors;
  const auto [first, second, elements] = placement_of(job.layout());
  const int term_warps = tiling.warps / (tiling.k_warps * tiling.j_warps);
  const auto term_bytes = static_cast<uint32_t>(second.term_stride * sizeof(T));
  const bool has_later_units =
      2 * term_warps * tiling.split < f.terms || tiling.k_warps * tiling.k < f.k || tiling.j_warps * tiling.j < f.j;
  const DecodeParams<T, Ranks> params{.factors = reinterpret_cast<const char*>(job.factors()),
                                      .pair_bytes = 2 * term_bytes,
                                      .second_in_pair = static_cast<uint32_t>(second.base * sizeof(T)),
                                      .first_row_bytes = static_cast<uint32_t>(16 * first.padded_columns * sizeof(T)),
                                      .second_row_bytes = static_cast<uint32_t>(32 * second.padded_columns * sizeof(T)),
                                      .split_log2 = std::countr_zero<unsigned>(tiling.split),
                                      .padded_n = second.padded_rows,
                                      .input = Input(job),
                                      .terms = static_cast<int>(f.terms),
                                      .k_warps = static_cast<uint8_t>(tiling.k_warps),
                                      .j_warps = static_cast<uint8_t>(tiling.j_warps),
                                      .term_warps = static_cast<uint8_t>(term_warps),
                                      .warps = static_cast<uint8_t>(tiling.warps),
                                      .output = Output<T>(job),
                                      .has_later_units = has_later_units,
                                      .ranks = ranks};
  const Grid grid{dim3(ceil_div(f.m, kDecodeRows) * tiling.split, ceil_div(f.n, tiling.n),
                       ceil_div(job.call.tokens, tiling.tokens)),
                  dim3(32 * tiling.k_warps, tiling.j_warps, term_warps), job.plan.smem_bytes, tiling.split};
  with_tile<kTiles>({tiling.tokens, tiling.j, tiling.n, tiling.k * int{sizeof(T)}}, [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    if (params.input.alignment == 16) {
      launch<decode_kernel<DecodeBlock<T, Ranks, kTile.tokens, kTile.j, kTile.n, kTile.k_bytes, true>>>(
          grid, job.call.stream, params);
    } else {
      launch<decode_kernel<DecodeBlock<T, Ranks, kTile.tokens, kTile.j, kTile.n, kTile.k_bytes, false>>>(
          grid, job.call.stream, params);
    }
  });
}

}  // namespace

template <>
void launch_decode<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  const int64_t most_tokens = int64_t{kMaxGridSide} * job.plan.tiling.tokens;
  for (int64_t begin = 0; begin < job.call.tokens; begin += most_tokens) {
    const Call rows =
        rows_of(job.call, begin, std::min(most_tokens, job.call.tokens - begin), sizeof(T), job.out_features());
    const Job part{job.plan, job.operands, job.pack, rows};
    if (job.plan.rank_source == RankSource::host) {
      launch_with<T, kDecodeTiles>(part, HostRank(part));
    } else {
      launch_with<T, kDeviceRankDecodeTiles>(part, DeviceRanks(part));
    }
  }
}

}  // namespace ttfuse::cuda
