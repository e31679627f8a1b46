// The kron kernel's products and copies on Hopper.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/mma_sm90.hpp>

#include "cuda/barrier.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

template <class T, int kTokens, int kJ, int kN, int kIntermediates, bool kIsLeftFirst>
class Wgmma {
 protected:
  using Major = cute::SM90::GMMA::Major;
  using Value = std::conditional_t<std::is_same_v<T, __half>, cute::half_t, cute::bfloat16_t>;
  template <int kWidth>
  using AtomShape = cute::Shape<cute::_64, cute::Int<kWidth>, cute::_16>;

 private:
  using FirstAtom = decltype(cute::SM90::GMMA::ss_op_selector<Value, Value, float, AtomShape<kTokens * kJ>, Major::K,
                                                              kIsLeftFirst ? Major::MN : Major::K>());
  using SecondAtom = decltype(cute::SM90::GMMA::rs_op_selector<Value, Value, float, AtomShape<kN>>());
  using X = XTile<T, kTokens, kJ, kIsLeftFirst>;

 public:
  using Element = T;
  using First = T;
  using Second = T;
  static constexpr Tile kTile{kTokens, kJ, kN, kIntermediates};
  static constexpr bool kLeftFirst = kIsLeftFirst;
  static constexpr int kMaxGroups = max_warpgroups(kTile, true);
  static constexpr int kCopyArrivals = 1;
  static constexpr int kReleasingLanes = 1;

  __device__ static void give_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 24;"); }
  template <int kGroups = kMaxGroups>
  __device__ static void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kGroups == 2 ? 240 : kGroups == 3 ? 160 : 112));
  }

  /// These let the copy engine and the tensor cores see this thread's writes to shared memory.
  __device__ static void fence_barriers() { ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster); }
  __device__ static void fence_x() { ptx::fence_proxy_async(ptx::space_shared); }

  /// One lane hands both factors to the copy engine.
  __device__ static void copy_term([[maybe_unused]] Barrier filled, [[maybe_unused]] Transfer first,
                                   [[maybe_unused]] Transfer second) {
#ifdef __CUDA_ARCH__
    if (!cute::elect_one_sync()) return;
    filled.expect(first.bytes + second.bytes);
    for (const Transfer& part : {first, second}) {
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, &shared_at<char>(part.to), part.from, part.bytes,
                         filled.pointer());
    }
#endif
  }
  __device__ static void finish_copies() {}

  __device__ Wgmma(int padded_k, int padded_j) : padded_k_(padded_k), padded_j_(padded_j) {}

  /// kSteps is the depth over 16 if that is known, and otherwise 0.
  template <int kSteps>
  __device__ void first(float (&t)[kTokens * kJ / 2], uint32_t f, uint32_t x) const {
    constexpr uint32_t kSwizzled = 1 << 30;
    const Descriptor factor(f, kBrickBytes, padded_k_);
    const Descriptor tokens(x, kLeftFirst ? X::strip_bytes(padded_k_) : 16, kSwizzled | 8 * kStripBytes / 16);
    in_batches<kSteps, 1>(padded_k_ / 16, [&](uint32_t done, uint32_t i) {
      const uint32_t x_offset =
          kLeftFirst ? (done + i) * 16 * kStripBytes : done * (X::strip_bytes(padded_k_) / 4) + i * 32;
      issue<FirstAtom>(t, std::make_index_sequence<kTokens * kJ / 2>{}, i > 0 || done > 0,
                       factor.at((done + i) * 2 * kBrickBytes), tokens.at(x_offset));
    });
  }

  __device__ void second(float (&y)[kTokens][kN / 2], const float (&t)[kTokens * kJ / 2], uint32_t s,
                         bool accumulate) const {
    const Descriptor factor(s, kBrickBytes, padded_j_);
    uint32_t rounded[kTokens * kJ / 4];
#pragma unroll
    for (int i = 0; i < kTokens * kJ / 4; ++i) rounded[i] = pack_pair<T>(t[2 * i], t[2 * i + 1]);
    multiply_registers<SecondAtom>(y, rounded, factor, accumulate);
  }

  /// Waits until at most kPending products are in flight; `ready` are the sums that may then be read.
  template <int kPending, class... Arrays>
  __device__ static void wait(Arrays&... ready) {
    cute::warpgroup_wait<kPending>();
    (pin(ready), ...);
  }

 protected:
  /// For bricks, `leading_bytes` runs along the contracted axis, and `high` is the other stride over 16.
  struct Descriptor {
    uint32_t low, high;

    __device__ Descriptor(uint32_t address, uint32_t leading_bytes, uint32_t high)
        : low((address >> 4 & 0x3fff) + (leading_bytes << 12)), high(high) {}
    __device__ uint64_t at(uint32_t bytes) const { return uint64_t{high} << 32 | (low + (bytes >> 4)); }
  };

  /// Calls `step(done, i)` for each step done + i of a product. ptxas fences every wgmma of a rolled loop, so they go
  /// out in unrolled batches. kSteps is their number if it is known, and otherwise 0. kMultiple divides it.
  template <int kSteps, int kMultiple, class Step>
  __device__ static void in_batches(uint32_t steps, Step step) {
    const auto batch = [&](uint32_t done, auto count) {
      cute::warpgroup_arrive();
#pragma unroll
      for (uint32_t i = 0; i < count; ++i) step(done, i);
      cute::warpgroup_commit_batch();
    };
    if (kSteps > 0 || steps == 4) return batch(0, cute::Int<(kSteps > 0 ? kSteps : 4)>{});
    // Every path ends in a commit, or ptxas could not tell which products a wait covers.
    uint32_t done = 0;
#pragma unroll 1
    for (; done + 4 < steps; done += 4) batch(done, cute::_4{});
    if (steps % 4 == 0) return batch(done, cute::_4{});
    if (kMultiple == 1 && steps % 4 == 1) return batch(done, cute::_1{});
    if (kMultiple == 2 || steps % 4 == 2) return batch(done, cute::_2{});
    batch(done, cute::_3{});
  }

  /// The second product, from each token's rounded intermediate. A step takes four registers.
  template <class Atom, class Sum, int kCount>
  __device__ static void multiply_registers(Sum (&y)[kTokens][kN / 2], uint32_t (&rounded)[kCount], Descriptor factor,
                                            bool accumulate) {
    pin(rounded);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kCount / kTokens / 4; ++step) {
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        const uint32_t* a = rounded + g * kCount / kTokens + step * 4;
        issue<Atom>(y[g], std::make_index_sequence<kN / 2>{}, accumulate || step > 0, a[0], a[1], a[2], a[3],
                    factor.at(step * 2 * kBrickBytes));
      }
    }
    cute::warpgroup_commit_batch();
  }

  template <class Atom, class Sum, size_t... kIndex, class... Operands>
  __device__ static void issue(Sum* sums, std::index_sequence<kIndex...>, bool accumulate, Operands... operands) {
    Atom::fma(operands..., sums[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(accumulate));
  }

  /// Stops the compiler from moving uses of these registers across a wait or a fence.
  template <class Register, int kCount>
  __device__ static void pin(Register (&registers)[kCount]) {
#pragma unroll
    for (Register& value : registers) cute::warpgroup_fence_operand(value);
  }

  uint32_t padded_k_, padded_j_;
};

}  // namespace ttfuse::cuda
