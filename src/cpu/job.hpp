#pragma once

#include "cpu/kernels.hpp"
#include "cpu/range.hpp"
#include "plan/backend.hpp"

namespace ttfuse::cpu {

/// One call, as `Y' = sum_r F_r X' S_r^T`.
struct Job {
  const Kernels& kernels;
  const Operands& operands;
  const Call& call;
  Factoring factors;
  int64_t padded_m;
  Tiling tiling;
  bool cascades;  ///< Then every block has all of n.

  [[nodiscard]] int64_t values_per_cell() const { return kernels.traits.values_per_cell(operands.dtype); }
  [[nodiscard]] CellShape second_cell() const { return ttfuse::second_cell(values_per_cell(), padded_m, factors.j); }
  [[nodiscard]] bool terms_share_strips() const { return padded_m % kernels.traits.lanes != 0; }
};

/// A part of Y'.
struct Block {
  Range tokens, m, n;
};

/// A part of the sum.
struct Chunk {
  Range terms, j;
  bool operator==(const Chunk&) const = default;
};

}  // namespace ttfuse::cpu
