#pragma once

#include "plan/cpu_layout.hpp"

namespace ttfuse {

/// A cut, as the CPU kernels are to run it.
struct CpuWork {
  CpuTraits traits;
  DType dtype;
  Factoring factors;
  int64_t padded_m;
  int64_t tokens;
  bool merges_on_the_fly;
};

struct TimedTiling {
  Tiling tiling;
  double cycles;  ///< On one core.
};

/// The fastest blocking that fits a thread's scratch. A block of y is `tokens` x `m` x `n`. Its sum is taken in chunks
/// of `stages` terms by `j` columns, and the first GEMM's in slabs of `slab`; only those three affect the bits.
TimedTiling best_cpu_tiling(const CpuWork& work);

}  // namespace ttfuse
