#pragma once

#include <cutlass/fast_math.h>

#include <tuple>

#include "cuda/status.hpp"
#include "plan/matrix.hpp"

namespace ttfuse::cuda {

/// An Index in a few instructions: each time that a digit wraps, the offset jumps.
class Axis {
 public:
  Axis() = default;
  explicit Axis(const Index& index, bool is_read = true) {
    const auto [high, middle, low] = index.digits;
    if (!is_read || index.count() == 0) return;
    stride_ = narrow(low.stride);
    narrow(index.count());
    if (middle.count > 1) wraps_[0] = Wrap(low.count, middle.stride - low.count * low.stride);
    if (high.count > 1) wraps_[1] = Wrap(low.count * middle.count, high.stride - middle.count * middle.stride);
  }

  __device__ int64_t offset(int at) const { return int64_t{at} * stride_ + wraps_[0].jumps(at) + wraps_[1].jumps(at); }

 private:
  static int narrow(int64_t value) {
    if (!std::in_range<int>(value)) check(cudaErrorInvalidValue, "read a matrix with a side or a stride past 2^31");
    return static_cast<int>(value);
  }

  struct Wrap {
    uint32_t multiplier = 0, shift = 0;
    int jump = 0;

    Wrap() = default;
    Wrap(int period, int64_t distance) : jump(narrow(distance)) {
      const cutlass::FastDivmod divisor(period);
      std::tie(multiplier, shift) = std::pair(divisor.multiplier, divisor.shift_right);
    }
    __device__ int64_t jumps(int at) const {
      return int64_t{static_cast<int>(__umulhi(at, multiplier) >> shift)} * jump;
    }
  };

  int stride_ = 0;
  Wrap wraps_[2];
};

}  // namespace ttfuse::cuda
