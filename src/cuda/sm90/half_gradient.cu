// The products of a half's gradient on Hopper. All three operands lie in swizzled strips.
#include "cuda/half_gradient.cuh"
#include "cuda/sm90/wgmma.cuh"

namespace ttfuse::cuda {
namespace {

template <class T, int kJ, int kN, bool kIsTransposed>
class GradientWgmma : public Wgmma<T, 1, kJ, kN, 1, true> {
  using Base = Wgmma<T, 1, kJ, kN, 1, true>;
  using Major = typename Base::Major;
  using Value = typename Base::Value;
  using Descriptor = typename Base::Descriptor;
  static constexpr Major kOfTokens = kIsTransposed ? Major::MN : Major::K;
  using FirstAtom =
      decltype(cute::SM90::GMMA::ss_op_selector<Value, Value, float, typename Base::template AtomShape<kJ>, kOfTokens,
                                                Major::MN>());
  using SecondAtom =
      decltype(cute::SM90::GMMA::rs_op_selector<Value, Value, float, typename Base::template AtomShape<kN>, Major::K,
                                                kOfTokens>());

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
    Base::template in_batches<kSteps, 1>(kSteps, [&](uint32_t, uint32_t i) {
      Base::template issue<FirstAtom>(t, std::make_index_sequence<kJ / 2>{}, i > 0, tokens.at(step_bytes(i)),
                                      half.at(i * 16 * kStripBytes));
    });
  }

  __device__ static void second(float (&sums)[kN / 2], const float (&t)[kJ / 2], uint32_t q) {
    const Descriptor tokens = strips(q);
    uint32_t rounded[kJ / 4];
#pragma unroll
    for (int i = 0; i < kJ / 4; ++i) rounded[i] = pack_pair<T>(t[2 * i], t[2 * i + 1]);
    Base::pin(rounded);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < kJ / 16; ++i) {
      const uint32_t* a = rounded + 4 * i;
      Base::template issue<SecondAtom>(sums, std::make_index_sequence<kN / 2>{}, true, a[0], a[1], a[2], a[3],
                                       tokens.at(step_bytes(i)));
    }
    cute::warpgroup_commit_batch();
  }

 private:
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
