// The products of a half's gradient on every other chip. All three operands lie in swizzled strips.
#include "cuda/half_gradient.cuh"
#include "cuda/sm80/mma_sync.cuh"

namespace ttfuse::cuda {
namespace {

template <class T, int kJ, int kN, bool kIsTransposed>
class GradientMmaSync : public MmaSync<T, 1, kJ, kN, 1, true> {
 public:
  static constexpr bool kTransposed = kIsTransposed;

  template <class Use>
  __device__ static void with_steps(int steps, Use use) {
    use(steps);
  }

  __device__ static void first(float (&t)[kJ / 2], uint32_t p, uint32_t h, int steps) {
#pragma unroll
    for (float& value : t) value = 0;
#pragma unroll 2
    for (int step = 0; step < steps; ++step) {
      const uint4 a = square<kTransposed>(p, threadIdx.x / 32 % 4, step);
      multiply<true>(t, {a.x, a.z, a.y, a.w}, h, step);
    }
  }

  __device__ static void second(float (&sums)[kN / 2], const float (&t)[kJ / 2], uint32_t q) {
#pragma unroll
    for (int step = 0; step < kJ / 16; ++step) {
      const auto pair = [&](int i) { return pack_pair<T>(t[8 * step + i], t[8 * step + i + 1]); };
      multiply<kTransposed>(sums, {pair(0), pair(2), pair(4), pair(6)}, q, step);
    }
  }

 private:
  /// An operand's index-th 16 rows over its step-th 16 values of the contracted axis, which runs down a turned strip.
  /// The bricks of the first 8 rows come first.
  template <bool kTurned>
  __device__ static uint4 square(uint32_t strips, unsigned index, unsigned step) {
    using Strips = XTile<T, 1, 64, true>;
    const unsigned lane = lane_index();
    if (kTurned)
      return load_bricks<true>(strips + step * 16 * kStripBytes +
                               (Strips::swizzled(lane % 16, lane / 16) ^ index * 32));
    return load_bricks(strips + (step / 4 * kKronRows + index * 16) * kStripBytes +
                       (Strips::swizzled(lane / 16 * 8 + lane % 8, lane / 8 % 2) ^ step % 4 * 32));
  }

  template <bool kTurned, int kCount>
  __device__ static void multiply(float (&sums)[kCount], uint4 a, uint32_t strips, int step) {
#pragma unroll
    for (int i = 0; i < kCount / 8; ++i) {
      const uint4 b = square<kTurned>(strips, i, step);
      warp_mma<T>(sums + 8 * i, a, b.x, b.y);
      warp_mma<T>(sums + 8 * i + 4, a, b.z, b.w);
    }
  }
};

}  // namespace

void launch_half_gradient_mma_sync(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream) {
  launch_half_gradient_with<GradientMmaSync>(plan, call, stream);
}

}  // namespace ttfuse::cuda
