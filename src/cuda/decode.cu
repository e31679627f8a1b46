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
  int split_log2, padded_n, terms;
  int k_warps, j_warps, term_warps;
  Input input;
  int warps, has_later_units;
  Output<T> output;
  Ranks ranks;
};

/// kAligned says that the rows of both x and y are.
template <class T, class Ranks, int kTokens, int kJ, int kN, int kKBytes, bool kAligned>
class DecodeBlock {
  using Unit = DecodeUnit<T, kTokens, kJ, kN, kKBytes>;
  static constexpr int kPatchBytes = kTokens * kN * kDecodeRows * sizeof(float);
  /// The first four warps finish the patch, each thread a few adjacent values.
  static constexpr int kFinishers = 32 * kLeastDecodeWarps;
  static constexpr int kOwnValues = kPatchBytes / sizeof(float) / kFinishers;
  static constexpr int kRun = kAligned ? kOwnValues : 1;
  using Values = Vector<float, kOwnValues>;
  using Slots = typename Output<T>::template Slot<kRun>[kOwnValues / kRun];

 public:
  using Params = DecodeParams<T, Ranks>;
  static constexpr int kMaxThreads = 32 * max_decode_warps({kTokens, kJ, kN, kKBytes}, sizeof(T));

  __device__ explicit DecodeBlock(const Params& params)
      : p_(params),
        part_(blockIdx.x & ((1 << split_log2()) - 1)),
        m_patch_(blockIdx.x >> split_log2()),
        token_(blockIdx.z * kTokens),
        thread_((threadIdx.z * p_.j_warps + threadIdx.y) * p_.k_warps * 32 + threadIdx.x) {}

  __device__ void run() const {
    const int first_pair = (threadIdx.z << split_log2()) + part_;
    int pair = first_pair;
    int j = threadIdx.y * kJ;
    int k = threadIdx.x / 32 * Unit::kK;
    Unit unit;
    const int wanted_rank = p_.ranks.read(token_);
    p_.ranks.prefetch_packs(p_.factors, thread_ / 32);
    if (Ranks::kOnDevice) unit.template load_x<T, kAligned>(p_.input, token_, j, k);
    const ActiveRank rank = p_.ranks.resolve(p_.factors, p_.terms, wanted_rank);
    const uint32_t own = lane_index() * 16;
    const PatchFactors factors{rank.factors,
                               rank.factors,
                               m_patch_ * p_.first_row_bytes + own,
                               p_.second_in_pair + blockIdx.y * (kN / 16) * p_.second_row_bytes + own,
                               p_.pair_bytes,
                               p_.pair_bytes,
                               p_.second_row_bytes,
                               p_.padded_n - static_cast<int>(blockIdx.y) * kN};
    // A tiny layer or a low rank on the device leaves warps with no pair. They only add zeros, and where they
    // are rare they load as the others do, which spares all a branch.
    const bool has_unit = 2 * pair < rank.terms;
    if (has_unit || !Ranks::kOnDevice) {
      unit.load_factors(factors, has_unit ? pair : 0, j, k, p_.input.k - k);
      if (!Ranks::kOnDevice) unit.template load_x<T, kAligned>(p_.input, token_, j, k);
    }

    // All this is hidden behind those loads. A warp with several units would wait for device memory on each.
    if (p_.has_later_units) prefetch_together(rank.factors, (rank.terms + 1U) / 2 * p_.pair_bytes, thread_ / 32);
    const uint32_t memory = computed_now(shared_base());
    const uint32_t own_staged =
        computed_now(memory + kDecodeBarrierBytes + thread_ / 32 * kPatchBytes + lane_index() * sizeof(float2));
    const uint32_t own_values = computed_now(memory + kDecodeBarrierBytes + thread_ * sizeof(Values));
    const Inbox inbox{{memory}};
    if (split_log2() > 0) inbox.open(thread_ == 0, kPatchBytes);
    float scale;
    Slots slots;
    if (thread_ < kFinishers) {
      scale = rank.load_scale<T>();
      find_slots(slots);
#pragma unroll 1
      for (int warp = p_.warps; warp < summed_patches(p_.warps); ++warp)
        shared_at<Values>(own_values + warp * kPatchBytes) = {};
    }

    typename Unit::Sums y = {};
    if (has_unit) unit.accumulate(y, 2 * pair + 1 < rank.terms);
#pragma unroll 1
    while (has_unit && p_.has_later_units) {
      pair += p_.term_warps << split_log2();
      if (2 * pair >= rank.terms) {
        pair = first_pair;
        k += p_.k_warps * Unit::kK;
        if (k >= p_.input.k) {
          k = threadIdx.x / 32 * Unit::kK;
          j += p_.j_warps * kJ;
        }
        if (j >= p_.input.j) break;
        unit.template load_x<T, kAligned>(p_.input, token_, j, k);
      }
      unit.load_factors(factors, pair, j, k, p_.input.k - k);
      unit.accumulate(y, 2 * pair + 1 < rank.terms);
    }

    Unit::stage(own_staged, y);
    __syncthreads();
    if (thread_ >= kFinishers) return;
    Values sums = sum_power_of_two<Values, 4>(own_values, kPatchBytes, p_.warps);
    if (split_log2() > 0) {
      const uint32_t received = own_values + summed_patches(p_.warps) * kPatchBytes;
      const int owner = thread_ / 16 & ((1 << split_log2()) - 1);
      Inbox::wait_until_open();
      inbox.send(owner, received + part_ * kPatchBytes, sums);
      if (owner != part_) return;
      inbox.barrier.wait(0);
      sums = sum_power_of_two<Values, 2>(received, kPatchBytes, 1 << split_log2());
    }
    p_.output.store(slots, scale, sums);
  }

 private:
  __device__ int split_log2() const { return Inbox::split_log2(p_.split_log2); }

  __device__ void find_slots(Slots& slots) const {
#pragma unroll
    for (int i = 0; i < kOwnValues / kRun; ++i) {
      slots[i] = slot_in_patch<kN, kRun>(p_.output, thread_ * kOwnValues + i * kRun, token_, m_patch_ * kDecodeRows,
                                         blockIdx.y * kN);
    }
  }

  const Params& p_;
  const uint32_t part_, m_patch_, token_, thread_;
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
                                      .terms = static_cast<int>(f.terms),
                                      .k_warps = tiling.k_warps,
                                      .j_warps = tiling.j_warps,
                                      .term_warps = term_warps,
                                      .input = Input(job),
                                      .warps = tiling.warps,
                                      .has_later_units = has_later_units,
                                      .output = Output<T>(job),
                                      .ranks = ranks};
  const Grid grid{dim3(ceil_div(f.m, kDecodeRows) * tiling.split, ceil_div(f.n, tiling.n),
                       ceil_div(job.call.tokens, tiling.tokens)),
                  dim3(32 * tiling.k_warps, tiling.j_warps, term_warps), job.plan.smem_bytes, tiling.split};
  with_tile<kTiles>({tiling.tokens, tiling.j, tiling.n, tiling.k * int{sizeof(T)}}, [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    if (params.input.alignment == 16 && params.output.alignment >= kTile.tokens * kTile.n / 16 * sizeof(T)) {
      launch<decode_kernel<DecodeBlock<T, Ranks, kTile.tokens, kTile.j, kTile.n, kTile.depth, true>>>(
          grid, job.call.stream, params);
    } else {
      launch<decode_kernel<DecodeBlock<T, Ranks, kTile.tokens, kTile.j, kTile.n, kTile.depth, false>>>(
          grid, job.call.stream, params);
    }
  });
}

}  // namespace

template <>
void launch_decode<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  for_each_grid(job, [](const Job& part) {
    if (part.plan.rank_source == RankSource::host) return launch_with<T, kDecodeTiles>(part, HostRank(part));
    launch_with<T, kDeviceRankDecodeTiles>(part, DeviceRanks(part));
  });
}

}  // namespace ttfuse::cuda
