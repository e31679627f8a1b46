// Each thread gathers 16 bytes of y and stores them at once. Padding shifts x against y, so only y's side can be
// aligned.
#include <cutlass/fast_math.h>

#include "cuda/launch.cuh"
#include "cuda/vector.cuh"
#include "ops/kernels.hpp"

namespace ttfuse::ops::on_gpu {
namespace {

/// Both divide by a multiplication. The narrow one takes a third of the instructions.
template <class Index>
using Divisor = std::conditional_t<sizeof(Index) == 4, cutlass::FastDivmod, cutlass::FastDivmodU64>;

template <class Bits, class Index>
struct PadParams {
  struct Axis {
    Divisor<Index> size, period;
    Index shift, stride;
  };
  const Bits* x;  // At the padding's origin.
  Bits* y;
  Index count;
  int axis_count;
  Axis axes[kMaxAxes + 1];
};

template <class Bits, class Index>
__device__ Index row_offset(const PadParams<Bits, Index>& p, Index row) {
  Index offset = 0;
#pragma unroll 1
  for (int k = 1; k < p.axis_count; ++k) {
    Index outer, index, laps, source;
    p.axes[k].size(outer, index, row);
    p.axes[k].period(laps, source, index + p.axes[k].shift);
    offset += source * p.axes[k].stride;
    row = outer;
  }
  return offset;
}

template <class Bits, class Index>
__global__ __launch_bounds__(1024) void circular_pad_kernel(const __grid_constant__ PadParams<Bits, Index> p) {
  constexpr int kWidth = 16 / sizeof(Bits);
  const Index first = (Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)) * kWidth;
  if (first >= p.count) return;
  const auto& line = p.axes[0];
  Index row, column, laps, source;
  line.size(row, column, first);
  line.period(laps, source, column + line.shift);
  Index offset = row_offset(p, row);

  // Rows past the end of y wrap round to its first, so every load is inside x.
  cuda::Vector<Bits, kWidth> gathered;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (column == line.size.divisor) {
      column = 0;
      source = line.shift;
      offset = row_offset(p, ++row);
    }
    gathered.values[i] = __ldg(p.x + (offset + source));
    ++column;
    source = source + 1 == line.period.divisor ? 0 : source + 1;
  }

  if (first + kWidth <= p.count && reinterpret_cast<uintptr_t>(p.y) % 16 == 0) {
    *reinterpret_cast<decltype(gathered)*>(p.y + first) = gathered;
    return;
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (first + i < p.count) p.y[first + i] = gathered.values[i];
  }
}

template <class Bits, class Index>
void launch_pad(const Task& task, const Padding& padding, int block_size) {
  const int64_t count = task.outputs[0].elements();
  PadParams<Bits, Index> params{task.inputs[0].as<Bits>() + padding.origin, task.outputs[0].as<Bits>(), Index(count),
                                padding.axis_count};
  for (int k = 0; k < padding.axis_count; ++k) {
    const Padding::Axis& axis = padding.axes[k];
    params.axes[k] = {Divisor<Index>(Index(axis.size)), Divisor<Index>(Index(axis.period)), Index(axis.shift),
                      Index(axis.stride)};
  }
  const int64_t blocks = ttfuse::ceil_div(count, block_size * 16 / sizeof(Bits));
  cuda::launch<circular_pad_kernel<Bits, Index>>({dim3(blocks), dim3(block_size)}, task.stream, params);
}

template <class Bits>
void pad(const Task& task, const Padding& padding, int block_size) {
  // An index plus a shift must stay below 2^31.
  if (std::max(task.inputs[0].elements(), task.outputs[0].elements()) < int64_t{1} << 30)
    return launch_pad<Bits, int>(task, padding, block_size);
  launch_pad<Bits, uint64_t>(task, padding, block_size);
}

}  // namespace

void circular_pad(const Task& task, const Padding& padding, int block_size) {
  if (task.inputs[0].type == Type::f32) return pad<uint32_t>(task, padding, block_size);
  pad<uint16_t>(task, padding, block_size);
}

}  // namespace ttfuse::ops::on_gpu
