#pragma once

#include <array>

#include "cpu/job.hpp"

namespace ttfuse::cpu {

/// Cells of X', from the first one asked for.
struct InputView {
  const float* data;
  int64_t token_stride, j_stride, k_stride;
};

/// Gives one thread pieces of x as cells. They are read in place, or else pass through scratch.
class Input {
 public:
  explicit Input(const Job& job);

  /// The view lasts until the next one.
  InputView view(Range tokens, Range j, Range k);

 private:
  struct Piece {
    Range tokens, j, k;
    bool operator==(const Piece&) const = default;
  };

  [[nodiscard]] bool reads_in_place() const;
  InputView convert(const Piece& piece);

  const Job& job_;
  bool k_is_contiguous_;
  int64_t j_stride_, k_stride_;
  Piece held_;
  InputView converted_{};
  alignas(64) std::array<float, kCpuInputFloats> cells_;
};

}  // namespace ttfuse::cpu
