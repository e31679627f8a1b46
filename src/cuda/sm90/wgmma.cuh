// The kron kernel's products and copies on Hopper.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/arch/mma_sm90.hpp>
#include <cute/arch/mma_sm90_desc.hpp>

#include "cuda/barrier.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

/// One lane hands a whole factor to the copy engine.
struct BulkCopy {
  static constexpr int kArrivals = 1;

  /// Lets the copy engine and the tensor cores see this thread's writes to shared memory.
  __device__ static void fence() { ptx::fence_proxy_async(ptx::space_shared); }

  __device__ static void start(uint32_t to, const char* from, uint32_t bytes, Barrier barrier) {
    if (lane_index() != 0) return;
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, &shared_at<char>(to), from, bytes, barrier.pointer());
  }

  __device__ static void announce([[maybe_unused]] uint32_t bytes, [[maybe_unused]] Barrier barrier) {
#ifdef __CUDA_ARCH__
    if (lane_index() == 0) barrier.expect(bytes);
#endif
  }
};

template <class T, int kTokens, int kJ, int kN>
class Wgmma {
  using Major = cute::SM90::GMMA::Major;
  using Value = std::conditional_t<std::is_same_v<T, __half>, cute::half_t, cute::bfloat16_t>;
  template <int kWidth>
  using AtomShape = cute::Shape<cute::_64, cute::Int<kWidth>, cute::_16>;
  template <Major kXMajor>
  using FirstAtom =
      decltype(cute::SM90::GMMA::ss_op_selector<Value, Value, float, AtomShape<kTokens * kJ>, Major::K, kXMajor>());
  using SecondAtom = decltype(cute::SM90::GMMA::rs_op_selector<Value, Value, float, AtomShape<kN>>());
  static constexpr int kXStepBytes = XTile<T, kTokens, kJ>::kStepBytes;

 public:
  using Element = T;
  using Copy = BulkCopy;
  static constexpr Tile kTile{kTokens, kJ, kN};

  __device__ Wgmma(const Input& input, int padded_j)
      : padded_k_(input.padded_k), padded_j_(padded_j), left_first_(input.left_first) {}

  __device__ void first(float (&t)[kTokens * kJ / 2], uint32_t f, uint32_t x) const {
    if (left_first_) {
      first_with<FirstAtom<Major::MN>>(t, f, x);
    } else {
      first_with<FirstAtom<Major::K>>(t, f, x);
    }
  }

  __device__ void second(float (&y)[kTokens][kN / 2], uint32_t (&t)[kTokens * kJ / 4], uint32_t s,
                         bool accumulate) const {
    const Descriptor factor(s, kBrickBytes, padded_j_);
    pin(t);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kJ / 16; ++step) {
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        const uint32_t* a = t + g * kJ / 4 + step * 4;
        issue<SecondAtom>(y[g], std::make_index_sequence<kN / 2>{}, accumulate || step > 0, a[0], a[1], a[2], a[3],
                          factor.at(step * 2 * kBrickBytes));
      }
    }
    cute::warpgroup_commit_batch();
  }

  /// Waits until at most kPending products are in flight; `ready` are the sums that may then be read.
  template <int kPending, class... Arrays>
  __device__ static void wait(Arrays&... ready) {
    cute::warpgroup_wait<kPending>();
    (pin(ready), ...);
  }

 private:
  /// Unswizzled bricks, `inner_bytes` apart along the contracted axis and 16 `outer_chunks` bytes along the other.
  struct Descriptor {
    uint32_t low, high;

    __device__ Descriptor(uint32_t address, uint32_t inner_bytes, uint32_t outer_chunks)
        : low((address >> 4 & 0x3fff) + (inner_bytes << 12)), high(outer_chunks) {}
    __device__ uint64_t at(uint32_t bytes) const { return uint64_t{high} << 32 | (low + (bytes >> 4)); }
  };

  /// ptxas fences every wgmma of a rolled loop, so the steps go out in unrolled batches.
  template <class Atom>
  __device__ void first_with(float (&t)[kTokens * kJ / 2], uint32_t f, uint32_t x) const {
    const Descriptor factor(f, kBrickBytes, padded_k_);
    const Descriptor tokens(x, kXStepBytes / 2, kBrickBytes / 16);
    uint32_t done = 0;
    const auto batch = [&](auto count) {
      cute::warpgroup_arrive();
#pragma unroll
      for (uint32_t i = 0; i < count; ++i, ++done) {
        issue<Atom>(t, std::make_index_sequence<kTokens * kJ / 2>{}, i > 0 || done > 0,
                    factor.at(done * 2 * kBrickBytes), tokens.at(done * kXStepBytes));
      }
      cute::warpgroup_commit_batch();
    };
    const uint32_t steps = padded_k_ / 16;
    if (steps == 4) return batch(cute::_4{});
    if (steps % 4 == 1) batch(cute::_1{});
    if (steps % 4 == 2) batch(cute::_2{});
    if (steps % 4 == 3) batch(cute::_3{});
#pragma unroll 1
    while (done < steps) batch(cute::_4{});
  }

  template <class Atom, size_t... kIndex, class... Operands>
  __device__ static void issue(float* sums, std::index_sequence<kIndex...>, bool accumulate, Operands... operands) {
    Atom::fma(operands..., sums[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(accumulate));
  }

  /// Stops the compiler from moving uses of these registers across a wait or a fence.
  template <class Register, int kCount>
  __device__ static void pin(Register (&registers)[kCount]) {
#pragma unroll
    for (Register& value : registers) cute::warpgroup_fence_operand(value);
  }

  uint32_t padded_k_, padded_j_;
  bool left_first_;
};

}  // namespace ttfuse::cuda
