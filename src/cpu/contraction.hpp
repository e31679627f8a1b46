#pragma once

#include <array>
#include <tuple>

#include "cpu/factors.hpp"
#include "cpu/input.hpp"

namespace ttfuse::cpu {

/// One thread's two chained GEMMs. Their intermediate T = F X' stays in its cache.
class Contraction {
 public:
  Contraction(const Job& job, Factors& factors);

  /// The floats that the sums of a block take.
  [[nodiscard]] int64_t sum_floats(const Block& block) const { return block.tokens.size() * sum_layout(block).token; }
  /// Computes one chunk's part of a block, and stores it in `sums` or adds it to them.
  void contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate);
  /// Turns a block's finished sums into y.
  void finish(const Block& block, const float* sums) const;

 private:
  struct SumLayout {
    int64_t token, m, n;
  };
  struct IntermediateLayout {
    int64_t token, term, j;
  };

  [[nodiscard]] SumLayout sum_layout(const Block& block) const;
  [[nodiscard]] IntermediateLayout intermediate_layout(const Block& block, const Chunk& chunk, int64_t per_cell) const;
  void first_gemm(const Block& block, const Chunk& chunk);
  void second_gemm(const Block& block, const Chunk& chunk, float* sums, bool accumulate);

  const Job& job_;
  Factors& factors_;
  int64_t lanes_;
  bool along_m_;
  Input input_;
  std::tuple<Range, Range, Chunk> held_;  ///< The tokens, rows and chunk in `intermediate_`.
  alignas(64) std::array<float, kCpuIntermediateFloats> intermediate_;
};

}  // namespace ttfuse::cpu
