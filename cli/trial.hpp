#pragma once

#include "ttfuse/layer.hpp"

namespace ttfuse::cli {

/// Random x and room for y, on which layers of the same widths, type and device are measured.
class Trial {
 public:
  Trial(const Engine& engine, int64_t tokens, int threads);

  /// Microseconds for one run, which leaves its result in y.
  double time_us(const Layer& layer, const Plan& plan);
  /// The relative Frobenius error of y against the float64 reference, over a few rows from the first to the last.
  [[nodiscard]] double error(const Weights& weights, int64_t rank) const;

 private:
  int64_t tokens_;
  int threads_;
  DType dtype_;
  std::vector<std::byte> host_x_;
  Buffer x_, y_;
};

}  // namespace ttfuse::cli
