#include "cuda/decode.cuh"

namespace ttfuse::cuda {
namespace {

/// Factors that are already packed as bricks.
template <class T>
struct PackedSource {
  using Math = T;
  const char* factors;
  int64_t term_bytes, second_in_term;
  int padded_n;

  /// A warp copies one row of bricks at a time. Rows past S's end are left out: they only reach dropped outputs.
  template <int kJ, int kN, class Params>
  __device__ void load(const Params& p, const Share& share, const Round& round, uint32_t memory) const {
    constexpr unsigned kRowsPerTerm = 1 + kN / kBrickRows;
    constexpr int kColumnBytes = kBrickRows * sizeof(T);
    const char* terms = factors + round.term_begin * term_bytes;
    const char* first = terms + int64_t{share.m_begin} * p.input.padded_k * sizeof(T);
    const char* second =
        terms + second_in_term + (int64_t{share.n_begin} * p.padded_j + round.j_begin * kBrickRows) * sizeof(T);
#pragma unroll 1
    for (unsigned piece = warp_index(); piece < round.terms * kRowsPerTerm; piece += blockDim.x / 32) {
      const int term = piece / kRowsPerTerm;
      const int row = static_cast<int>(piece % kRowsPerTerm) - 1;
      if (share.n_begin + row * kBrickRows >= padded_n) continue;
      const char* from = (row < 0 ? first : second + int64_t{row} * p.padded_j * kColumnBytes) + term * term_bytes;
      const int bytes = (row < 0 ? p.input.padded_k : round.chunks * kJ) * kColumnBytes;
      const uint32_t to = memory + (row < 0 ? p.smem.first + term * bytes
                                            : p.smem.second + (term * kN / kBrickRows + row) * p.slab * kColumnBytes);
#pragma unroll 1
      for (int at = lane_index() * 16; at < bytes; at += 1024) {
        copy_async<16>(to + at, from + at);
        if (at + 512 < bytes) copy_async<16>(to + at + 512, from + at + 512);
      }
    }
  }
};

}  // namespace

template <>
void launch_decode<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  const PackLayout& pack = job.layout();
  const HalfPlacement second = placement_of(pack).second;
  const PackedSource<T> source{reinterpret_cast<const char*>(job.factors()), second.term_stride * int64_t{sizeof(T)},
                               second.base * int64_t{sizeof(T)}, second.padded_rows};
  launch_decode_from<T, kDecodeTiles>(job, source, pack.padded_k, pack.padded_j);
}

}  // namespace ttfuse::cuda
