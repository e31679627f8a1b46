// Writes the 8-bit copy of a 16-bit pack, with a block for each term. The terms are added up unscaled, so they share
// one scale, and a smaller term takes the root of its size on each side: that wastes the fewest levels.
#include "cuda/block_largest.cuh"
#include "cuda/codes.cuh"
#include "cuda/launch.cuh"
#include "cuda/vector.cuh"
#include "formats/block.hpp"
#include "plan/gpu_codes.hpp"

namespace ttfuse::cuda {
namespace {

constexpr int kThreads = 1024;
/// The length of a row of F in FP8. It leaves F and x each some 2^10 of range, with T still under 448.
constexpr float kFp8RowNorm = 2;

template <class T>
struct CodeParams {
  const T* values;
  const PackScales* wide_scales;
  HalfPlacement first, second;
  int terms;
  char* pack;
  CodePlacement codes;

  __device__ TermSizes* sizes() const { return reinterpret_cast<TermSizes*>(pack + codes.sizes); }
  __device__ float at(const HalfPlacement& half, unsigned row, unsigned column) const {
    return float(values[half.offset<sizeof(T)>(row, column, blockIdx.x)]);
  }
};

/// Of values that are not negative. NaN is the largest of all.
__device__ float largest_size(float value) {
  return formats::from_bits(largest_in_block<kThreads>(formats::magnitude_bits(value)));
}

template <class T>
__device__ float largest_of(const CodeParams<T>& p, const HalfPlacement& half) {
  const T* values = p.values + half.offset<sizeof(T)>(0, 0, blockIdx.x);
  int32_t largest = 0;
  for (int i = threadIdx.x; i < half.padded_rows * half.padded_columns; i += kThreads)
    largest = max(largest, formats::magnitude_bits(float(values[i])));
  return largest_size(largest < formats::kInfinityBits ? formats::from_bits(largest) : NAN);
}

template <class T>
__global__ __launch_bounds__(kThreads) void measure_terms_kernel(const __grid_constant__ CodeParams<T> p) {
  const float first_max = largest_of(p, p.first);
  // Over the largest, so that no square overflows or vanishes. Eight lanes share a row.
  const float unit = fmaxf(first_max, 0x1p-126F);
  float longest = 0;
  for (int row = threadIdx.x / 8; row < p.first.padded_rows; row += kThreads / 8) {
    float square = 0;
    for (int column = threadIdx.x % 8; column < p.first.padded_columns; column += 8) {
      const float value = p.at(p.first, row, column) / unit;
      square += value * value;
    }
    for (int apart = 1; apart < 8; apart *= 2) square += __shfl_xor_sync(~0U, square, apart);
    longest = fmaxf(longest, square);
  }
  const TermSizes sizes{first_max, unit * sqrtf(largest_size(longest)), largest_of(p, p.second)};
  if (threadIdx.x == 0) p.sizes()[blockIdx.x] = sizes;
}

/// Writes one half of the block's term, times `scale`, as bricks of Operand.
template <class Operand, class T>
__device__ void write_half(const CodeParams<T>& p, const HalfPlacement& half, bool permutes, double scale, char* to) {
  constexpr unsigned kWord = 4 / sizeof(Operand);
  HalfPlacement place = half;
  place.base = 0;
  for (unsigned i = threadIdx.x * kWord; i < half.padded_rows * half.padded_columns; i += kThreads * kWord) {
    const unsigned row = i / half.padded_columns, column = i % half.padded_columns;
    const auto value = [&](unsigned next) {
      return static_cast<float>(scale * p.at(half, row, permutes ? column_at(column + next) : column + next));
    };
    auto& word = reinterpret_cast<uint32_t*>(to)[place.offset<sizeof(Operand)>(row, column, 0) / kWord];
    if constexpr (kWord == 4)
      word = encode_four<Operand>(value(0), value(1), value(2), value(3));
    else
      word = pack_pair<Operand>(value(0), value(1));
  }
}

template <class T, class Code>
__global__ __launch_bounds__(kThreads) void encode_terms_kernel(const __grid_constant__ CodeParams<T> p) {
  constexpr float kLargestCode = kIsInteger<Code> ? formats::Int8::kMax : formats::E4M3::kMax;
  // Times 0, so that a NaN in F is not lost.
  const auto weight = [](const TermSizes& term) { return term.first_norm * term.second_max + 0 * term.first_max; };
  const auto largest_over_terms = [&](auto of) {
    int32_t largest = 0;
    for (int term = threadIdx.x; term < p.terms; term += kThreads)
      largest = max(largest, formats::magnitude_bits(of(p.sizes()[term])));
    return largest_size(formats::from_bits(largest));
  };
  const float heaviest = largest_over_terms(weight);
  const bool codes_second = p.codes.operands.second == 1;
  // A BF16 S has the range to take a term's whole size.
  const auto first_share = [&](const TermSizes& term) { return codes_second ? sqrtf(weight(term) / heaviest) : 1; };
  const float peak = largest_over_terms([&](const TermSizes& term) {
    return weight(term) > 0 ? first_share(term) * term.first_max / term.first_norm : 0;
  });
  const float norm = kIsInteger<Code> && peak > 0 ? kLargestCode / peak : kFp8RowNorm;

  const TermSizes own = p.sizes()[blockIdx.x];
  const double share = first_share(own);
  const bool counts = weight(own) > 0 && share > 0;
  const double first_scale = counts ? norm * share / own.first_norm : 0;
  const double second_scale = counts ? kLargestCode * (own.first_norm / (share * heaviest)) : 0;
  char* term = p.pack + p.codes.terms + blockIdx.x * p.codes.term_bytes;
  write_half<Code>(p, p.first, false, first_scale, term);
  if (codes_second)
    write_half<Code>(p, p.second, true, second_scale, term + p.codes.second_in_term);
  else
    write_half<__nv_bfloat16>(p, p.second, false, second_scale, term + p.codes.second_in_term);

  if (blockIdx.x > 0 || threadIdx.x > 0) return;
  const float root_k = sqrtf(p.first.padded_columns);
  // Rounding can lengthen a row of integers by half a step in each column.
  *reinterpret_cast<CodeScales*>(p.pack + p.codes.scales) = {
      .output = heaviest / (norm * kLargestCode) * (p.wide_scales != nullptr ? p.wide_scales->output : 1),
      .first_norm = norm + root_k / 2,
      .largest_x = kIsInteger<Code> || !codes_second ? kLargestCode : kLargestCode / (norm * root_k)};
}

template <class T>
void launch_with(const PackLayout& layout, Format format, DType dtype, void* pack, Stream stream) {
  const auto [first, second, elements] = placement_of(layout);
  const CodeParams<T> params{reinterpret_cast<const T*>(static_cast<char*>(pack) + pack_header_bytes(dtype)),
                             dtype == DType::f16 ? static_cast<const PackScales*>(pack) : nullptr,
                             first,
                             second,
                             static_cast<int>(layout.factors.terms),
                             static_cast<char*>(pack),
                             CodePlacement(layout, format, dtype)};
  const Grid grid{dim3(params.terms), kThreads};
  launch<measure_terms_kernel<T>>(grid, stream, params);
  if (format == Format::int8) return launch<encode_terms_kernel<T, int8_t>>(grid, stream, params);
  launch<encode_terms_kernel<T, __nv_fp8_e4m3>>(grid, stream, params);
}

}  // namespace

void launch_pack_codes(const PackLayout& layout, Format format, DType dtype, void* pack, Stream stream) {
  if (dtype == DType::f16) return launch_with<__half>(layout, format, dtype, pack, stream);
  launch_with<__nv_bfloat16>(layout, format, dtype, pack, stream);
}

}  // namespace ttfuse::cuda
