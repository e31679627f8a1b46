// Merges the halves of a cut and writes them as a pack. FP16 takes a pass before that to measure each term, so that
// powers of two can move scale out of F, where it would reach the intermediate, and out of S into an FP32 factor.
#include "cuda/merged_tile.cuh"

namespace ttfuse::cuda {
namespace {

/// A launch copies all its arguments, so layers of the usual depth have a kernel with room for no more.
constexpr int kUsualCores = 6;
constexpr int kStores = 8;

/// Each half has a block for each tile, and then those that clear its padding.
template <class T>
struct PackHalf {
  int blocks;
  HalfTiles tiles;
  HalfPlacement place;
  /// Every order puts an entry's terms at the same distances from its first. These are of terms 1, 2, 8 and 16.
  int term_distances[4];
  /// The same for a thread's terms in one round of stores. Their step is a power of two, so distances add.
  int64_t store_distances[kStores];

  PackHalf(const HalfTiles& own_tiles, const HalfPlacement& own_place) : tiles(own_tiles), place(own_place) {
    blocks = tiles.count + ceil_div(padding(), kTileThreads);
    for (int* distance = term_distances; const int term : {1, 2, 8, 16})
      *distance++ = place.offset<sizeof(T)>(0, 0, term) - place.base;
    for (int i = 0; i < kStores; ++i) store_distances[i] = distance_to(i * kTileThreads >> tiles.entries_log2());
  }

  [[nodiscard]] __host__ __device__ int64_t padding() const {
    return int64_t{place.padded_rows} * place.padded_columns - int64_t{place.rows} * place.columns;
  }

  __device__ T* first_term(T* values, Entry entry) const {
    return values + place.offset<sizeof(T)>(entry.row, entry.column, 0);
  }

  [[nodiscard]] __host__ __device__ int64_t distance_to(int term) const {
    return int64_t{term >> 4} * term_distances[3] + (term >> 3 & 1) * term_distances[2] +
           (term >> 1 & 3) * term_distances[1] + (term & 1) * term_distances[0];
  }
};

template <class T, int kCores>
struct PackParams {
  T* values;
  PackHalf<T> halves[2];
  PackScales* header;
  TermMagnitudes* magnitudes;
  int second_exponent;  ///< The largest entry of S ends up just under 2 to this power.
  Merger<T, kCores> merger;
};

template <class Core, int kCores>
__global__ __launch_bounds__(kTileThreads) void measure_kernel(const __grid_constant__ PackParams<__half, kCores> p) {
  const int half = blockIdx.x >= p.halves[0].blocks;
  const int block = blockIdx.x - half * p.halves[0].blocks;
  const HalfTiles& tiles = p.halves[half].tiles;
  if (block >= tiles.count) return;
  const MergedTile<Core> tile(tiles, block);
  tile.merge(p.merger, half);
  __syncthreads();
  for (int term = threadIdx.x / 32; term < tiles.terms; term += kTileThreads / 32) {
    double sum = 0, sum_of_squares = 0;
    float largest = 0;
    for (int e = lane_index(); e < 1 << tiles.entries_log2(); e += 32) {
      const float size = fabsf(tile.value(e, term));
      if (!isfinite(size)) continue;  // It spoils its own outputs, but must not spoil the scale of the rest.
      sum += size;
      sum_of_squares += double{size} * size;
      largest = fmaxf(largest, size);
    }
    for (int distance = 16; distance > 0; distance /= 2) {
      sum += __shfl_xor_sync(~0U, sum, distance);
      sum_of_squares += __shfl_xor_sync(~0U, sum_of_squares, distance);
    }
    const int largest_bits = __reduce_max_sync(~0U, __float_as_int(largest));
    if (lane_index() > 0) continue;
    // The order of these sums varies, but only their exponents are used.
    TermMagnitudes& magnitudes = p.magnitudes[term];
    atomicMax(reinterpret_cast<int*>(half == 0 ? &magnitudes.first_max : &magnitudes.second_max), largest_bits);
    if (half == 0) {
      atomicAdd(&magnitudes.first_sum, sum);
      atomicAdd(&magnitudes.first_sum_of_squares, sum_of_squares);
    }
  }
}

__device__ int exponent_above(double value) { return value > 0 ? ilogb(value) + 1 : 0; }

/// F is divided by 2 to this power. Rows that sum to 1 could never overflow the intermediate, but long ones would
/// push a small x into FP16's subnormals; those get room for 64 aligned outliers instead.
__device__ int first_exponent(const TermMagnitudes& term, const HalfPlacement& first) {
  const double row_sum = term.first_sum / first.rows;
  const double row_norm = sqrt(term.first_sum_of_squares / first.rows);
  return exponent_above(fmax(fmin(row_sum, 8 * row_norm), double{term.first_max} * min(first.columns, 4)));
}

/// Writes the power of two that balances each term of a half.
template <int kCores>
__device__ void find_shifts(const PackParams<__half, kCores>& p, int half, int* shifts) {
  const int terms = p.halves[0].tiles.terms;
  __shared__ int largest_exponent;
  constexpr int kLeastExponent = -100;  // Keeps the output scale a normal FP32 number.
  if (threadIdx.x == 0) largest_exponent = kLeastExponent;
  __syncthreads();
  for (int term = threadIdx.x; term < terms; term += kTileThreads) {
    const TermMagnitudes magnitudes = p.magnitudes[term];
    shifts[term] = -first_exponent(magnitudes, p.halves[0].place);
    if (magnitudes.first_max > 0 && magnitudes.second_max > 0)
      atomicMax(&largest_exponent, exponent_above(magnitudes.second_max) - shifts[term]);
  }
  __syncthreads();
  const int output_exponent = largest_exponent - p.second_exponent;
  if (blockIdx.x == 0 && threadIdx.x == 0) *p.header = {.output = ldexpf(1, output_exponent), .zero = 0, .one = 1};
  // A term whose F is zero set no bound on its S.
  for (int term = threadIdx.x; term < terms && half == 1; term += kTileThreads)
    shifts[term] = p.magnitudes[term].first_max > 0 ? -shifts[term] - output_exponent : -300;
  __syncthreads();
}

/// The padding is the entries to the right of the half, and then those below it.
template <class T>
__device__ void clear_padding(T* values, const PackHalf<T>& half, int block) {
  const int at = block * kTileThreads + threadIdx.x;
  if (at >= half.padding()) return;
  const HalfPlacement& place = half.place;
  const int margin = place.padded_columns - place.columns;
  const int below = at - place.rows * margin;
  const Entry entry = below < 0 ? Entry{at / margin, place.columns + at % margin}
                                : Entry{place.rows + below / place.padded_columns, below % place.padded_columns};
  values = half.first_term(values, entry);
  for (int term = 0; term < place.padded_terms; ++term) values[half.distance_to(term)] = T{};
}

template <int kHalf, class Core, class T, int kCores>
__device__ void pack_half(const PackParams<T, kCores>& p, int block) {
  const PackHalf<T>& half = p.halves[kHalf];
  if (block >= half.tiles.count) return clear_padding(p.values, half, block - half.tiles.count);
  const MergedTile<Core> tile(half.tiles, block);
  tile.merge(p.merger, kHalf);
  const Share share(half.tiles.entries_log2(), half.place.order == HalfPlacement::Order::terms_last);
  const Entry entry = tile.entry(share.row);
  T* values = half.first_term(p.values, entry) + half.distance_to(share.first_column);
  __syncthreads();
  int* shifts = &shared_at<int>(shared_base());  // The space for merging is free again.
  constexpr bool kIsBalanced = std::is_same_v<T, __half>;
  if constexpr (kIsBalanced) find_shifts(p, kHalf, shifts);
  if (entry.row < 0) return;
#pragma unroll 1
  for (int done = 0; done < half.place.padded_terms; done += kStores * share.step) {
    const auto term = [&](int i) { return done + i * share.step + share.first_column; };
    uint32_t bits[kStores];
#pragma unroll
    for (int i = 0; i < kStores; ++i) {
      const int nearest = min(term(i), half.tiles.terms - 1);
      const float value = tile.value(share.row, nearest);
      bits[i] = __float_as_uint(term(i) > nearest ? 0 : kIsBalanced ? ldexpf(value, shifts[nearest]) : value);
    }
    T* first = values + half.distance_to(done);
#pragma unroll
    for (int i = 0; i < kStores; ++i) {
      const T value(__uint_as_float(computed_now(bits[i])));
      if (term(i) < half.place.padded_terms) first[half.store_distances[i]] = value;
    }
  }
}

/// Each half has code of its own, so that its arguments lie at fixed places.
template <class T, class Core, int kCores>
__global__ __launch_bounds__(kTileThreads, 3) void pack_kernel(const __grid_constant__ PackParams<T, kCores> p) {
  if (blockIdx.x < p.halves[0].blocks) return pack_half<0, Core>(p, blockIdx.x);
  pack_half<1, Core>(p, blockIdx.x - p.halves[0].blocks);
}

template <class T, class Core, int kCores>
void launch_pack_of(const Operands& operands, const PackLayout& layout, void* pack, Stream stream) {
  const Factoring& f = layout.factors;
  const auto [first, second, elements] = placement_of(layout);
  const auto smem = MergeSmem::of_pack(widest_bond(operands, layout.rank), operands.cores.size());
  const int terms = static_cast<int>(f.terms);
  const auto half = [&](Side side, const HalfPlacement& place) {
    return PackHalf<T>({half_of(operands.cores, layout.rank, f.cut, side), side, place, terms, sizeof(Core), smem},
                       place);
  };
  T* values = reinterpret_cast<T*>(static_cast<std::byte*>(pack) + pack_header_bytes(operands.dtype));
  // A plain pack's terms are summed into W, which must fit FP16 too.
  const int headroom = layout.format == PackLayout::Format::plain ? std::bit_width<unsigned>(terms) : 0;
  const PackParams<T, kCores> params{values,
                                     {half(f.first, first), half(opposite(f.first), second)},
                                     static_cast<PackScales*>(pack),
                                     reinterpret_cast<TermMagnitudes*>(values + elements),
                                     15 - headroom,
                                     {operands, layout.rank, f, smem}};
  const auto& [one, other] = params.halves;
  const Grid grid{dim3(one.blocks + other.blocks), kTileThreads,
                  std::max(one.tiles.smem_bytes(), other.tiles.smem_bytes())};
  if constexpr (std::is_same_v<T, __half>) {
    check(cudaMemsetAsync(params.magnitudes, 0, pack_trailer_bytes(operands.dtype, terms),
                          static_cast<cudaStream_t>(stream)),
          "clear a pack's magnitudes");
    launch<measure_kernel<Core, kCores>>(grid, stream, params);
  }
  launch<pack_kernel<T, Core, kCores>>(grid, stream, params);
}

}  // namespace

void launch_pack(const Operands& operands, const PackLayout& layout, void* pack, Stream stream) {
  with_element(operands.dtype, [&]<class T>(T) {
    const auto launch_for = [&]<class Core>(Core) {
      if (operands.cores.size() <= kUsualCores)
        return launch_pack_of<T, Core, kUsualCores>(operands, layout, pack, stream);
      launch_pack_of<T, Core, kMaxCores>(operands, layout, pack, stream);
    };
    operands.core_dtype == DType::f32 ? launch_for(float{}) : launch_for(T{});
  });
}

}  // namespace ttfuse::cuda
