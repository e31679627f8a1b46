#pragma once

#include "cpu/contraction.hpp"
#include "plan/cpu_cascade.hpp"

namespace ttfuse::cpu {

/// After the first GEMM, one more for each core of the left half. Every intermediate is a list of vectors along F's
/// rows, in the order (outputs so far, token, inputs still to be summed, bond), so each sum reads one run of them.
class Cascade final : public Contraction {
 public:
  Cascade(const Job& job, Factors& factors, const CascadePack& pack, const float* cells)
      : Contraction(job, factors, true), pack_(pack), cells_(cells) {}

  void contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) override;

 private:
  /// Turns `runs` runs of `depth` vectors into cells, in place. Returns the depth of their sums.
  Axis as_operand(float* values, int64_t runs, int64_t depth) const;

  const CascadePack& pack_;
  const float* cells_;
  alignas(64) std::array<std::array<float, kCpuCascadeFloats>, 2> intermediates_;
};

}  // namespace ttfuse::cpu
