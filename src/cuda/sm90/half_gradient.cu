// The products of a half's gradient on Hopper. All three operands lie in swizzled strips.
#include "cuda/half_gradient.cuh"
#include "cuda/sm90/wgmma.cuh"

namespace ttfuse::cuda {
namespace {

template <class T, int kJ, int kN, bool kIsTransposed>
class GradientWgmma : public Wgmma<T, 1, kJ, kN, 1, true> {
  using Major = cute::SM90::GMMA::Major;
  using Value = std::conditional_t<std::is_same_v<T, __half>, cute::half_t, cute::bfloat16_t>;
  template <int kWidth>
  using AtomShape = cute::Shape<cute::_64, cute::Int<kWidth>, cute::_16>;
  static constexpr Major kOfTokens = kIsTransposed ? Major::MN : Major::K;
  using FirstAtom =
      decltype(cute::SM90::GMMA::ss_op_selector<Value, Value, float, AtomShape<kJ>, kOfTokens, Major::MN>());
  using SecondAtom =
      decltype(cute::SM90::GMMA::rs_op_selector<Value, Value, float, AtomShape<kN>, Major::K, kOfTokens>());

 public:
  static constexpr bool kTransposed = kIsTransposed;

  __device__ static void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 32;"); }

  /// ptxas fences every wgmma of a rolled loop, so each depth has a loop over tokens of its own.
  template <int kSteps = kMostGradientDepth / 16, class Use>
  __device__ static void with_steps(int steps, Use use) {
    if constexpr (kSteps > 1) {
      if (steps < kSteps) return with_steps<kSteps - 1>(steps, use);
    }
    use(cute::Int<kSteps>{});
  }

  template <int kSteps>
  __device__ static void first(float (&t)[kJ / 2], uint32_t p, uint32_t h, cute::Int<kSteps>) {
    const Descriptor tokens = strips(p), half = strips(h);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kSteps; ++i)
      issue<FirstAtom>(t, std::make_index_sequence<kJ / 2>{}, i > 0, tokens.at(step_bytes(i)),
                       half.at(i * 16 * kStripBytes));
    cute::warpgroup_commit_batch();
  }

  __device__ static void second(float (&sums)[kN / 2], const float (&t)[kJ / 2], uint32_t q) {
    const Descriptor tokens = strips(q);
    uint32_t rounded[kJ / 4];
#pragma unroll
    for (int i = 0; i < kJ / 4; ++i) rounded[i] = pack_pair<T>(t[2 * i], t[2 * i + 1]);
    pin(rounded);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kJ / 16; ++i) {
      const uint32_t* a = rounded + 4 * i;
      issue<SecondAtom>(sums, std::make_index_sequence<kN / 2>{}, true, a[0], a[1], a[2], a[3],
                        tokens.at(step_bytes(i)));
    }
    cute::warpgroup_commit_batch();
  }

 private:
  struct Descriptor {
    uint32_t low, high;

    __device__ Descriptor(uint32_t address, uint32_t leading_bytes, uint32_t high)
        : low((address >> 4 & 0x3fff) + (leading_bytes << 12)), high(high) {}
    __device__ uint64_t at(uint32_t bytes) const { return uint64_t{high} << 32 | (low + (bytes >> 4)); }
  };

  template <class Atom, size_t... kIndex, class... Operands>
  __device__ static void issue(float* sums, std::index_sequence<kIndex...>, bool accumulate, Operands... operands) {
    Atom::fma(operands..., sums[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(accumulate));
  }

  template <class Register, int kCount>
  __device__ static void pin(Register (&registers)[kCount]) {
#pragma unroll
    for (Register& value : registers) cute::warpgroup_fence_operand(value);
  }

  /// No wgmma here spans two strips.
  __device__ static Descriptor strips(uint32_t address) { return {address, 16, 1 << 30 | 8 * kStripBytes / 16}; }

  /// Where a token's matrix has its step-th 16 values of the contracted axis.
  __device__ static constexpr uint32_t step_bytes(int step) {
    return kTransposed ? step * 16 * kStripBytes : step / 4 * kKronRows * kStripBytes + step % 4 * 32;
  }
};

}  // namespace

void launch_half_gradient_wgmma(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream) {
  launch_half_gradient_with<GradientWgmma>(plan, call, stream);
}

}  // namespace ttfuse::cuda
