#pragma once

#include <array>
#include <tuple>

#include "cpu/contraction.hpp"

namespace ttfuse::cpu {

/// After the first GEMM, one with S.
class TwoGemms final : public Contraction {
 public:
  TwoGemms(const Job& job, Factors& factors)
      : Contraction(job, factors, vectors_along_m(job.kernels.traits, job.factors, job.padded_m)),
        lanes_(job.kernels.traits.lanes) {}

  void contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) override;

 private:
  [[nodiscard]] IntermediateLayout intermediate_layout(const Block& block, const Chunk& chunk, int64_t per_cell) const;
  void fill_intermediate(const Block& block, const Chunk& chunk);
  void second_gemm(const Block& block, const Chunk& chunk, float* sums, bool accumulate);

  int64_t lanes_;
  std::tuple<Range, Range, Chunk> held_;  ///< The tokens, rows and chunk in `intermediate_`.
  alignas(64) std::array<float, kCpuIntermediateFloats> intermediate_;
};

}  // namespace ttfuse::cpu
