// The chain tactic: the decode kernel, with each block merging the factors that it needs from the cores. It works in
// FP32 whatever the type of x, so the cores' scales need no balancing.
#include "cuda/decode.cuh"
#include "cuda/merge.cuh"

namespace ttfuse::cuda {
namespace {

template <class T>
struct MergedSource {
  using Math = float;
  Merger<T> merger;

  template <int kJ, int kN, class Params>
  __device__ void load(const Params& p, const Share& share, const Round& round, uint32_t memory) const {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const Entry corner = half == 0 ? Entry{share.m_begin, 0} : Entry{share.n_begin, round.j_begin};
      const int rows = half == 0 ? kDecodeRows : kN;
      const int columns = half == 0 ? p.input.padded_k : round.chunks * kJ;
      const int pitch = half == 0 ? p.input.padded_k : p.slab;
      const HalfPlacement bricks{.term_stride = rows * pitch, .row_stride = pitch};
      float* factors = &shared_at<float>(memory + (half == 0 ? p.smem.first : p.smem.second));
#pragma unroll 1
      for (int done = 0; done < rows * columns; done += merger.smem().entries) {
        const int count = min(merger.smem().entries, rows * columns - done);
        const auto entry_at = [&](int e) {
          return Entry{corner.row + (done + e) / columns, corner.column + (done + e) % columns};
        };
        const float* values = merger.merge(half, count, entry_at, round.term_begin, round.terms, memory + p.smem.extra);
        for (int i = threadIdx.x; i < count * round.terms; i += blockDim.x) {
          const int e = i % count;
          factors[bricks.offset<sizeof(float)>((done + e) / columns, (done + e) % columns, i / count)] =
              values[e * merger.smem().pitch + i / count];
        }
      }
    }
  }
};

}  // namespace

void launch_chain(const Job& job) {
  const Factoring& factors = job.plan.factors;
  with_element(job.operands.dtype, [&]<class T>(T) {
    launch_decode_from<T, kChainTiles>(job, MergedSource<T>{{job.operands, job.plan.rank, factors}},
                                       round_up(factors.k, 16), round_up(factors.j, 16));
  });
}

}  // namespace ttfuse::cuda
