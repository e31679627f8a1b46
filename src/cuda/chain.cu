// The chain tactic: decode, with each block merging the factors that it needs from the cores into shared memory. It
// works in FP32 whatever the type of x, so the cores' scales need no balancing.
#include "cuda/decode.cuh"
#include "cuda/merge.cuh"

namespace ttfuse::cuda {
namespace {

template <class T>
struct ChainParams {
  Input input;
  Output<T> output;
  ChainSmem smem;
  int terms, m_patches, lanes;
  int k_slab, j_slab, stages;
  Merger<T> merger;
};

/// The part of a block's sum that its shared memory holds at once.
struct Round {
  int term_begin, terms, k_begin, j_begin;
};

template <class T>
class ChainBlock {
  static constexpr int kTokens = kChainTile.tokens, kJ = kChainTile.j, kN = kChainTile.n;
  static constexpr int kValues = kTokens * kN * kDecodeRows;
  using Unit = DecodeUnit<float, kTokens, kJ, kN, kChainTile.depth>;
  static_assert(kValues == kChainWarps * 32, "each thread stores one value");

 public:
  __device__ explicit ChainBlock(const ChainParams<T>& params)
      : p_(params), m_begin_(blockIdx.x % p_.m_patches * kDecodeRows), n_begin_(blockIdx.x / p_.m_patches * kN) {}

  __device__ void run() const {
    const bool has_one_round = p_.terms <= p_.stages && p_.input.k <= p_.k_slab && p_.input.j <= p_.j_slab;
    bool is_merged = false;
    for (int64_t token = blockIdx.y * kTokens; token < p_.input.tokens; token += p_.lanes * kTokens) {
      typename Unit::Sums y = {};
      for (int term = 0; term < p_.terms; term += p_.stages) {
        for (int j = 0; j < p_.input.j; j += p_.j_slab) {
          for (int k = 0; k < p_.input.k; k += p_.k_slab) {
            const Round round{term, min(p_.stages, p_.terms - term), k, j};
            if (!is_merged) merge(round);
            is_merged = has_one_round;
            contract(round, token, y);
          }
        }
      }
      __syncthreads();
      Unit::stage(shared_base() + threadIdx.x / 32 * kValues * sizeof(float) + lane_index() * sizeof(float2), y);
      __syncthreads();
      const typename Output<T>::template Slot<1> slot[]{
          slot_in_patch<kN, 1>(p_.output, threadIdx.x, token, m_begin_, n_begin_)};
      p_.output.store(slot, 1,
                      sum_in_shared<Vector<float, 1>, kChainWarps>(shared_base() + threadIdx.x * sizeof(float),
                                                                   kValues * sizeof(float)));
    }
  }

 private:
  __device__ char* first() const { return &shared_at<char>(shared_base() + p_.smem.first); }
  __device__ char* second() const { return &shared_at<char>(shared_base() + p_.smem.second); }

  /// S is kept from one slab of k to the next.
  __device__ void merge(const Round& round) const {
#pragma unroll 1
    for (int half = 0; half < (round.k_begin == 0 ? 2 : 1); ++half) {
      const Entry corner = half == 0 ? Entry{m_begin_, round.k_begin} : Entry{n_begin_, round.j_begin};
      const int rows = half == 0 ? kDecodeRows : kN;
      const int columns = half == 0 ? p_.k_slab : p_.j_slab;
      const HalfPlacement place{
          .order = half == 0 ? HalfPlacement::Order::first_fragments : HalfPlacement::Order::second_fragments,
          .term_stride = rows * columns,
          .padded_columns = columns};
      auto* factors = reinterpret_cast<float*>(half == 0 ? first() : second());
      const MergeSmem& merged = p_.merger.smem();
#pragma unroll 1
      for (int done = 0; done < rows * columns; done += merged.entries) {
        const int count = min(merged.entries, rows * columns - done);
        const auto entry_at = [&](int e) {
          return Entry{corner.row + (done + e) / columns, corner.column + (done + e) % columns};
        };
        const float* values = p_.merger.merge(half, p_.merger.step_count(half), count, entry_at, round.term_begin,
                                              round.terms, shared_base());
        for (int i = threadIdx.x; i < count * round.terms; i += blockDim.x) {
          const int e = i % count;
          factors[place.offset<sizeof(float)>((done + e) / columns, (done + e) % columns, i / count)] =
              values[e * merged.pitch + i / count];
        }
      }
    }
    __syncthreads();
  }

  __device__ void contract(const Round& round, int token, typename Unit::Sums& y) const {
    constexpr uint32_t kSize = sizeof(float);
    const PatchFactors factors{first(),
                               second(),
                               threadIdx.x % 32 * 16,
                               threadIdx.x % 32 * 16,
                               2 * kDecodeRows * p_.k_slab * kSize,
                               2 * kN * p_.j_slab * kSize,
                               0,
                               kN};
    const int k_chunks = p_.k_slab / Unit::kK;
#pragma unroll 1
    for (int chunk = threadIdx.x / 32; chunk < k_chunks * (p_.j_slab / kJ); chunk += kChainWarps) {
      const int k = chunk % k_chunks * Unit::kK;
      const int j = chunk / k_chunks * kJ;
      Unit unit;
      unit.template load_x<T, false>(p_.input, token, round.j_begin + j, round.k_begin + k);
#pragma unroll 1
      for (int term = 0; term < round.terms; term += 2) {
        unit.load_factors(factors, term / 2, j, k, Unit::kK);
        unit.accumulate(y, term + 1 < round.terms);
      }
    }
  }

  const ChainParams<T>& p_;
  const int m_begin_, n_begin_;
};

template <class T>
__global__ __launch_bounds__(kChainWarps * 32, 1) void chain_kernel(const __grid_constant__ ChainParams<T> params) {
  ChainBlock<T>(params).run();
}

}  // namespace

void launch_chain(const Job& job) {
  const Factoring& f = job.plan.factors;
  const Tiling& tiling = job.plan.tiling;
  with_element(job.operands.dtype, [&]<class T>(T) {
    const auto smem = MergeSmem::of_chain(widest_bond(job.operands, job.plan.rank), job.operands.cores.size());
    const Merger<T> merger(job.operands, job.plan.rank, f, smem);
    const ChainParams<T> params{Input(job),
                                Output<T>(job),
                                ChainSmem(merger.smem(), tiling),
                                static_cast<int>(f.terms),
                                ceil_div<int>(f.m, kDecodeRows),
                                tiling.lanes,
                                tiling.k,
                                tiling.slab,
                                tiling.stages,
                                merger};
    const Grid grid{dim3(params.m_patches * ceil_div(f.n, tiling.n), tiling.lanes), kChainWarps * 32,
                    job.plan.smem_bytes};
    launch<chain_kernel<T>>(grid, job.call.stream, params);
  });
}

}  // namespace ttfuse::cuda
