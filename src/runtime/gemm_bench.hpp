#pragma once

#include "runtime/bench_memory.hpp"
#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse {

/// Random operands on which the algorithms of one shape are timed. On a GPU B is cold, as a model's weights are.
class GemmBench {
 public:
  GemmBench(const ScaledGemmRunner& runner, const Site& site, DType out_dtype, const GemmShape& shape,
            size_t workspace_bytes);

  /// One measurement of a call, in microseconds.
  [[nodiscard]] double time_us(int64_t algo) const;

 private:
  const ScaledGemmRunner& runner_;
  int calls_;
  Buffer a_, block_scales_, alpha_, c_, workspace_;
  std::vector<Buffer> bs_;
  GemmCall call_;
  cuda::CallTimer timer_;
};

}  // namespace ttfuse
