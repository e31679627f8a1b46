// One block's share of a merged half, with every term, in shared memory. An entry is a prefix, which is its product
// over all cores but the last, times the last core's matrix at one pair of modes. A tile is a few prefixes by a few
// pairs, so that it forms each prefix once and reads each matrix once.
#pragma once

#include <climits>

#include "cuda/merge.cuh"

namespace ttfuse::cuda {

inline constexpr int kTileThreads = 256;

/// A thread's items of a grid that has 2^rows_log2 rows: one row, and every `step`-th column.
struct Share {
  int row, first_column, step;

  __device__ Share(int rows_log2, bool columns_adjoin) : step(kTileThreads >> rows_log2) {
    const int step_log2 = std::countr_zero<unsigned>(kTileThreads) - rows_log2;
    row = columns_adjoin ? threadIdx.x >> step_log2 : threadIdx.x & ((1 << rows_log2) - 1);
    first_column = columns_adjoin ? threadIdx.x & (step - 1) : threadIdx.x >> rows_log2;
  }
};

/// How a half is cut into tiles. The sides of a tile are powers of two.
struct HalfTiles {
  int count, steps, terms, prefixes, prefixes_log2, pairs_log2;
  MergeSmem smem;
  cutlass::FastDivmod pair_tiles, prefix_columns;
  Entry prefix_step;  ///< What one more row or column of the prefixes adds to an entry.
  MergeStep last, first;

  HalfTiles(const Half& half, Side side, const HalfPlacement& place, int term_count, int core_bytes,
            const MergeSmem& merge_smem)
      : steps(half.count), terms(term_count), smem(merge_smem) {
    constexpr Half::Step kNone{nullptr, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1};
    first = {steps > 0 ? half.steps[0] : kNone, core_bytes};
    last = {steps > 0 ? half.steps[steps - 1] : kNone, core_bytes};
    const int pairs = last.out_mode * last.in_mode;
    prefixes = place.rows * place.columns / pairs;
    prefixes_log2 = std::bit_width<unsigned>(std::min(prefixes, smem.entries) - 1);
    // A thread takes one pair and one term for all the prefixes, or several values where it only copies them.
    const int most_pairs = (steps > 1 ? kTileThreads : 4 * kTileThreads) / terms;
    pairs_log2 = std::bit_width<unsigned>(std::clamp(most_pairs, 1, kTileThreads >> prefixes_log2)) - 1;
    pair_tiles = ceil_div(pairs, 1 << pairs_log2);
    count = pair_tiles * ceil_div(prefixes, 1 << prefixes_log2);
    prefix_columns = place.columns / last.in_mode;
    prefix_step = side == Side::left ? Entry{last.out_mode, last.in_mode} : Entry{1, 1};
  }

  [[nodiscard]] __host__ __device__ int entries_log2() const { return prefixes_log2 + pairs_log2; }
  /// The space for merging, and then the values.
  [[nodiscard]] size_t smem_bytes() const { return smem.total + ((sizeof(float) * (terms | 1)) << entries_log2()); }
};

template <class Core>
class MergedTile {
 public:
  __device__ MergedTile(const HalfTiles& tiles, int tile)
      : t_(tiles), memory_(computed_now(shared_base())), tile_(tile) {
    tiles.pair_tiles(first_prefix_, first_pair_, tile);
    first_prefix_ <<= tiles.prefixes_log2;
    first_pair_ <<= tiles.pairs_log2;
  }

  /// The whole block calls this, and then meets at a barrier before it reads a value.
  template <class Merger>
  __device__ void merge(const Merger& merger, int half) const {
    const Share share(t_.pairs_log2, t_.last.to_stride == 1);
    const Entry modes = modes_of(share.row);
    const bool is_inside = modes.row < t_.last.out_mode;
    const Core* matrix = static_cast<const Core*>(t_.last.data) +
                         (is_inside ? modes.row * t_.last.out_stride + modes.column * t_.last.in_stride : 0);
    if (t_.steps > 1) return multiply(merger, half, share, is_inside, matrix);
    if (t_.steps == 1) return copy(share, is_inside, matrix);
    value(threadIdx.x, 0) = threadIdx.x == 0;
  }

  /// Entries are numbered so that columns adjoin. A row of -1 marks one past the half's end, whose values are zeros.
  __device__ Entry entry(int e) const {
    const int prefix = pairs_adjoin() ? e >> t_.pairs_log2 : e & ((1 << t_.prefixes_log2) - 1);
    const int pair = pairs_adjoin() ? e & ((1 << t_.pairs_log2) - 1) : e >> t_.prefixes_log2;
    const Entry corner = prefix_entry(prefix), modes = modes_of(pair);
    if (!has_prefix(prefix) || modes.row >= t_.last.out_mode) return {-1, 0};
    return {corner.row + modes.row * t_.last.row_divisor, corner.column + modes.column * t_.last.column_divisor};
  }

  __device__ float& value(int e, int term) const {
    return shared_at<float>(memory_ + static_cast<uint32_t>(t_.smem.total) +
                            (e * (t_.terms | 1) + term) * sizeof(float));
  }

 private:
  __device__ bool pairs_adjoin() const { return t_.last.column_divisor == 1; }
  __device__ bool has_prefix(int prefix) const { return first_prefix_ + prefix < t_.prefixes; }

  __device__ Entry prefix_entry(int prefix) const {
    int row, column;
    t_.prefix_columns(row, column, first_prefix_ + prefix);
    return {row * t_.prefix_step.row, column * t_.prefix_step.column};
  }

  __device__ Entry modes_of(int pair) const {
    Entry modes;
    t_.last.in_mode(modes.row, modes.column, first_pair_ + pair);
    return modes;
  }

  __device__ void copy(Share share, bool is_inside, const Core* matrix) const {
    constexpr int kAtOnce = 4;
#pragma unroll 1
    for (int term = share.first_column; term < t_.terms; term += kAtOnce * share.step) {
      const auto own = [&](int i) { return min(term + i * share.step, t_.terms - 1); };
      Core loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) loaded[i] = __ldg(matrix + own(i) * t_.last.to_stride);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (own(i) == term + i * share.step) value(share.row, own(i)) = is_inside ? float(loaded[i]) : 0;
      }
    }
  }

  /// Each prefix is a row of shared memory, made up to whole pieces with zeros. A prefix of one core is read from it,
  /// and `meanwhile` runs while the first of those values are on their way.
  template <class Merger, class Meanwhile>
  __device__ uint32_t merge_prefixes(const Merger& merger, int half, Meanwhile meanwhile) const {
    const int width = t_.last.rank_from;
    const Share share(t_.prefixes_log2, false);
    uint32_t prefixes = memory_;
    int r = share.first_column;
    if (t_.steps > 2) {
      merger.prefetch_cores(half, tile_ * kTileThreads + threadIdx.x);
      const auto entry_at = [&](int e) { return has_prefix(e) ? prefix_entry(e) : Entry{INT_MAX, 0}; };
      prefixes = __cvta_generic_to_shared(
          merger.merge(half, t_.steps - 1, 1 << t_.prefixes_log2, entry_at, 0, width, prefixes));
      r += width;
    }
    int row, column;
    t_.prefix_columns(row, column, min(first_prefix_ + share.row, t_.prefixes - 1));
    const Core* own = static_cast<const Core*>(t_.first.data) + row * t_.first.out_stride + column * t_.first.in_stride;
    const auto load = [&] { return r < width && has_prefix(share.row) ? __ldg(own + r * t_.first.to_stride) : Core{}; };
    Core loaded = load();
    meanwhile();
#pragma unroll 1
    for (; r < round_up(width, 4); r += share.step, loaded = load())
      shared_at<float>(prefixes + (share.row * t_.smem.pitch + r) * sizeof(float)) = loaded;
    __syncthreads();
    return prefixes;
  }

  template <class Merger>
  __device__ void multiply(const Merger& merger, int half, Share share, bool is_inside, const Core* matrix) const {
    constexpr int kMost = MergeSmem::kPackPrefixes;
    const int last = (1 << t_.prefixes_log2) - 1;  // Fewer prefixes are repeated, which needs no branch.
    Vector<float, kBatch> batch;
    const auto load = [&](int term, int r) { batch = load_batch(matrix + term * t_.last.to_stride, t_.last, r); };
    const uint32_t prefixes = merge_prefixes(merger, half, [&] { load(min(share.first_column, t_.terms - 1), 0); });
#pragma unroll 1
    for (int term = share.first_column; term < t_.terms; term += share.step) {
      float sums[kMost] = {};
#pragma unroll 1
      for (int r = 0; r < t_.last.rank_from; r += kBatch) {
        if (r > 0 || term > share.first_column) load(term, r);
#pragma unroll
        for (int at = 0; at < kBatch; at += 4) {
          if (r + at >= t_.last.rank_from) break;
#pragma unroll
          for (int e = 0; e < kMost; ++e) {
            const auto met =
                shared_at<Vector<float, 4>>(prefixes + ((e & last) * t_.smem.pitch + r + at) * sizeof(float));
#pragma unroll
            for (int i = 0; i < 4; ++i) sums[e] += met.values[i] * batch.values[at + i];
          }
        }
      }
      const int first = pairs_adjoin() ? share.row : share.row << t_.prefixes_log2;
      const int step = pairs_adjoin() ? 1 << t_.pairs_log2 : 1;
#pragma unroll
      for (int e = 0; e < kMost; ++e) value(first + (e & last) * step, term) = is_inside ? sums[e] : 0;
    }
  }

  const HalfTiles& t_;
  uint32_t memory_;
  int tile_, first_prefix_, first_pair_;
};

}  // namespace ttfuse::cuda
