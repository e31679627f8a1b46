#pragma once

#include "cpu/factors.hpp"
#include "cpu/input.hpp"

namespace ttfuse::cpu {

/// One thread's chained GEMMs, whose intermediates stay in its cache. The first is always T = F X'.
class Contraction {
 public:
  virtual ~Contraction() = default;

  /// The floats that the sums of a block take.
  [[nodiscard]] int64_t sum_floats(const Block& block) const { return block.tokens.size() * sum_layout(block).token; }
  /// Computes one chunk's part of a block, and stores it in `sums` or adds it to them.
  virtual void contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) = 0;
  /// Turns a block's finished sums into y.
  void finish(const Block& block, const float* sums) const;

 protected:
  struct SumLayout {
    int64_t token, m, n;
  };
  struct IntermediateLayout {
    int64_t token, term, j;
    int64_t strip;  ///< From one vector of F's rows to the next.
  };

  /// The vectors of the sums run `along_m`, or else along n.
  Contraction(const Job& job, Factors& factors, bool along_m)
      : job_(job), factors_(factors), along_m_(along_m), input_(job) {}

  [[nodiscard]] SumLayout sum_layout(const Block& block) const;
  void first_gemm(const Block& block, const Chunk& chunk, const IntermediateLayout& t, float* to);

  const Job& job_;
  Factors& factors_;
  bool along_m_;

 private:
  Input input_;
};

}  // namespace ttfuse::cpu
