// The kron kernel's products on Hopper in FP8 or INT8. These cannot transpose an operand, so the right half is first.
#pragma once

#include "cuda/sm90/wgmma.cuh"
#include "cuda/x_codes.cuh"

namespace ttfuse::cuda {

/// x and y are of type T. The second product takes Codes too, or else is that of the BF16 kernel.
template <class T, class Code, bool kCodesSecond, int kTokens, int kJ, int kN, int kIntermediates>
class WgmmaCodes : public Wgmma<__nv_bfloat16, kTokens, kJ, kN, kIntermediates, false> {
  using Wide = Wgmma<__nv_bfloat16, kTokens, kJ, kN, kIntermediates, false>;
  using typename Wide::Descriptor;
  using Value = std::conditional_t<kIsInteger<Code>, int8_t, cute::float_e4m3_t>;
  using Sum = std::conditional_t<kIsInteger<Code>, int32_t, float>;
  template <int kWidth>
  using AtomShape = cute::Shape<cute::_64, cute::Int<kWidth>, cute::_32>;
  using FirstAtom = decltype(cute::SM90::GMMA::ss_op_selector<Value, Value, Sum, AtomShape<kTokens * kJ>>());
  using SecondAtom = decltype(cute::SM90::GMMA::rs_op_selector<Value, Value, Sum, AtomShape<kN>>());
  static constexpr int kValues = kTokens * kJ / 2;

 public:
  using Element = T;
  using First = Code;
  using Second = std::conditional_t<kCodesSecond, Code, __nv_bfloat16>;
  static constexpr int kMaxGroups = max_warpgroups(Wide::kTile, true, sizeof(Second));

  __device__ static void take_registers() { Wide::template take_registers<kMaxGroups>(); }

  __device__ WgmmaCodes(int padded_k, int padded_j, const TokenScales<kTokens>& scales)
      : Wide(padded_k, padded_j), scales_(scales) {}

  template <int kSteps>
  __device__ void first(SumOf<Code> (&t)[kValues], uint32_t f, uint32_t x) const {
    const Descriptor factor = bricks(f, this->padded_k_), tokens = bricks(x, this->padded_k_);
    Wide::template in_batches<kSteps / 2, 2>(this->padded_k_ / 32, [&](uint32_t done, uint32_t i) {
      const uint32_t offset = (done + i) * 2 * kBrickBytes;
      Wide::template issue<FirstAtom>(t, std::make_index_sequence<kValues>{}, i > 0 || done > 0, factor.at(offset),
                                      tokens.at(offset));
    });
  }

  __device__ void second(SumOf<Second> (&y)[kTokens][kN / 2], const SumOf<Code> (&t)[kValues], uint32_t s,
                         bool accumulate) const {
    if constexpr (kCodesSecond) {
      uint32_t codes[kValues / 4];
#pragma unroll
      for (int i = 0; i < kValues / 4; ++i) codes[i] = narrowed(t + i / 2 * 8 + i % 2 * 2, i / (kJ / 8));
      Wide::template multiply_registers<SecondAtom>(y, codes, bricks(s, this->padded_j_), accumulate);
    } else {
      float reals[kValues];
#pragma unroll
      for (int i = 0; i < kValues; ++i) reals[i] = real_of(t[i]);
      Wide::second(y, reals, s, accumulate);
    }
  }

 private:
  /// A step is short enough for this to count: with no cluster, an address needs no mask.
  __device__ static Descriptor bricks(uint32_t address, uint32_t row_bytes) {
    Descriptor descriptor(0, kBrickBytes, row_bytes / 2);
    descriptor.low += address >> 4;
    return descriptor;
  }

  /// Four sums of one row. The scales of x and F keep an FP8 intermediate in range as it is.
  __device__ uint32_t narrowed(const SumOf<Code>* t, int token) const {
    if constexpr (kIsInteger<Code>) {
      const auto scaled = [&](int i) { return t[i] * scales_.narrowing[token] + (1U << 23); };
      return gather_bytes<3>(scaled(0), scaled(1), scaled(4), scaled(5));
    } else {
      return encode_four<Code>(t[0], t[1], t[4], t[5]);
    }
  }

  const TokenScales<kTokens>& scales_;
};

}  // namespace ttfuse::cuda
