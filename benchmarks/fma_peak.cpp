// Prints the FP32 multiply-add peak of this CPU in GFLOP/s, on its widest vectors. Usage: fma_peak [THREADS]

#include <hwy/nanobenchmark.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

// Nothing older than AVX2 has a fused multiply-add, and scalable vectors cannot form an array.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_ALL_SVE | HWY_RVV)
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace peak::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Runs for a few milliseconds and returns the FLOP done.
static double multiply_adds() {
  // Enough independent sums to cover the latency on every port, in the registers that the target has.
  constexpr int kSums = HWY_ARCH_ARM_A64 ? 24 : 12;
  constexpr int kRounds = 1 << 21;
  const hn::ScalableTag<float> floats;
  const auto factor = hn::Set(floats, 0.5F * static_cast<float>(hwy::Unpredictable1()));
  std::array<hn::Vec<decltype(floats)>, kSums> sums;
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Iota(floats, i);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  float total = 0;
  for (const auto& sum : sums) total += hn::ReduceSum(floats, sum);
  hwy::PreventElision(total);
  return 2.0 * kRounds * kSums * static_cast<double>(hn::Lanes(floats));
}

}  // namespace peak::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace peak {

HWY_EXPORT(multiply_adds);

static double gflops(int threads) {
  double flops = 0;
  const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads) reduction(+ : flops)
  flops += HWY_DYNAMIC_DISPATCH(multiply_adds)();
  return flops / (omp_get_wtime() - start) / 1e9;
}

}  // namespace peak

int main(int argc, char** argv) {
  const auto threads = static_cast<int>(argc > 1 ? std::strtol(argv[1], nullptr, 10) : omp_get_max_threads());
  if (threads < 1 || argc > 2) {
    std::fputs("usage: fma_peak [THREADS]\n", stderr);
    return 2;
  }
  constexpr int kTrials = 100;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) best = std::max(best, peak::gflops(threads));
  std::printf("%.1f\n", best);
}
#endif
