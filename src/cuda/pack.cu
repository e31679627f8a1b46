// Merges the halves of a cut and writes them as a pack. FP16 takes a pass before that to measure each term, so that
// powers of two can move scale out of F, where it would reach the intermediate, and out of S into an FP32 factor.
#include "cuda/merge.cuh"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 512;

template <class T>
struct PackParams {
  PackScales* header;
  T* values;
  TermMagnitudes* magnitudes;
  HalfPlacement halves[2];
  int first_blocks, terms;
  int second_exponent;  ///< The largest entry of S ends up just under 2 to this power.
  Merger<T> merger;
};

/// A block's run of entries, in row-major order over one padded half, with every term of each.
template <class T>
struct Run {
  int half, count;
  const HalfPlacement& place;
  const float* values;

  __device__ explicit Run(const PackParams<T>& p) : half(blockIdx.x >= p.first_blocks), place(p.halves[half]) {
    const unsigned block = blockIdx.x - half * p.first_blocks;
    p.merger.prefetch_cores(half, block * kThreads + threadIdx.x);
    const unsigned begin = block * p.merger.smem().entries;
    count = min(p.merger.smem().entries, place.padded_rows * place.padded_columns - begin);
    first_ = {static_cast<int>(begin / place.padded_columns), static_cast<int>(begin % place.padded_columns)};
    values = p.merger.merge(
        half, count, [&](int e) { return entry(e); }, 0, p.terms, shared_base());
  }

  __device__ Entry entry(int e) const {
    const unsigned column = first_.column + e;
    return {first_.row + static_cast<int>(column / place.padded_columns),
            static_cast<int>(column % place.padded_columns)};
  }

 private:
  Entry first_;
};

__global__ __launch_bounds__(kThreads, 2) void measure_kernel(const __grid_constant__ PackParams<__half> p) {
  const Run run(p);
  for (int term = threadIdx.x; term < p.terms; term += kThreads) {
    double sum = 0, sum_of_squares = 0;
    float largest = 0;
    for (int e = 0; e < run.count; ++e) {
      const float size = fabsf(run.values[e * p.merger.smem().pitch + term]);
      if (!isfinite(size)) continue;  // It spoils its own outputs, but must not spoil the scale of the rest.
      sum += size;
      sum_of_squares += double{size} * size;
      largest = fmaxf(largest, size);
    }
    // The order of these sums varies, but only their exponents are used.
    TermMagnitudes& magnitudes = p.magnitudes[term];
    atomicMax(reinterpret_cast<int*>(run.half == 0 ? &magnitudes.first_max : &magnitudes.second_max),
              __float_as_int(largest));
    if (run.half == 0) {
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

/// Turns the block's merged values into balanced ones, in place.
__device__ void balance(const PackParams<__half>& p, const Run<__half>& run) {
  __shared__ int largest_exponent;
  constexpr int kLeastExponent = -100;  // Keeps the output scale a normal FP32 number.
  if (threadIdx.x == 0) largest_exponent = kLeastExponent;
  __syncthreads();
  for (int term = threadIdx.x; term < p.terms; term += kThreads) {
    const TermMagnitudes magnitudes = p.magnitudes[term];
    if (magnitudes.first_max > 0 && magnitudes.second_max > 0) {
      atomicMax(&largest_exponent, exponent_above(magnitudes.second_max) + first_exponent(magnitudes, p.halves[0]));
    }
  }
  __syncthreads();
  const int output_exponent = largest_exponent - p.second_exponent;
  if (blockIdx.x == 0 && threadIdx.x == 0) *p.header = {.output = ldexpf(1, output_exponent), .zero = 0, .one = 1};
  for (int term = threadIdx.x; term < p.terms; term += kThreads) {
    const TermMagnitudes magnitudes = p.magnitudes[term];
    const int exponent = first_exponent(magnitudes, p.halves[0]);
    // A term whose F is zero set no bound on its S.
    const int shift = run.half == 0 ? -exponent : magnitudes.first_max > 0 ? exponent - output_exponent : -300;
    float* column = const_cast<float*>(run.values) + term;
    for (int e = 0; e < run.count; ++e)
      column[e * p.merger.smem().pitch] = ldexpf(column[e * p.merger.smem().pitch], shift);
  }
  __syncthreads();
}

template <class T>
__global__ __launch_bounds__(kThreads, 2) void pack_kernel(const __grid_constant__ PackParams<T> p) {
  const Run run(p);
  if constexpr (std::is_same_v<T, __half>) balance(p, run);
  const bool terms_adjoin = run.place.order == HalfPlacement::Order::terms_last;
  const unsigned inner = terms_adjoin ? run.place.padded_terms : run.count;
  for (unsigned i = threadIdx.x; i < run.count * run.place.padded_terms; i += kThreads) {
    const int e = terms_adjoin ? i / inner : i % inner;
    const int term = terms_adjoin ? i % inner : i / inner;
    const Entry entry = run.entry(e);
    p.values[run.place.template offset<sizeof(T)>(entry.row, entry.column, term)] =
        T(term < p.terms ? run.values[e * p.merger.smem().pitch + term] : 0.0F);
  }
}

}  // namespace

void launch_pack(const Operands& operands, const PackLayout& layout, void* pack, Stream stream) {
  with_element(operands.dtype, [&]<class T>(T) {
    const auto [first, second, elements] = placement_of(layout);
    const Merger<T> merger(operands, layout.rank, layout.factors, MergeSmem::kPackValues);
    const auto blocks_for = [&](const HalfPlacement& half) {
      return ceil_div(int64_t{half.padded_rows} * half.padded_columns, merger.smem().entries);
    };
    const int terms = static_cast<int>(layout.factors.terms);
    T* values = reinterpret_cast<T*>(static_cast<std::byte*>(pack) + pack_header_bytes(operands.dtype));
    // A plain pack's terms are summed into W, which must fit FP16 too.
    const int headroom = layout.format == PackLayout::Format::plain ? std::bit_width<unsigned>(terms) : 0;
    const PackParams<T> params{static_cast<PackScales*>(pack),
                               values,
                               reinterpret_cast<TermMagnitudes*>(values + elements),
                               {first, second},
                               static_cast<int>(blocks_for(first)),
                               terms,
                               15 - headroom,
                               merger};
    const Grid grid{dim3(blocks_for(first) + blocks_for(second)), kThreads, static_cast<size_t>(merger.smem().total)};
    if constexpr (std::is_same_v<T, __half>) {
      check(cudaMemsetAsync(params.magnitudes, 0, pack_trailer_bytes(operands.dtype, terms),
                            static_cast<cudaStream_t>(stream)),
            "clear a pack's magnitudes");
      launch<measure_kernel>(grid, stream, params);
    }
    launch<pack_kernel<T>>(grid, stream, params);
  });
}

}  // namespace ttfuse::cuda
