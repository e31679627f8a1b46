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

/// A row of y, and where its source starts in x.
template <class Index>
struct Row {
  Index number, offset;
  Index index, source;  // Along axis 1.

  template <class Params>
  __device__ Row(const Params& p, Index row) : number(row) {
    Index outer, laps;
    p.axes[1].size(outer, index, row);
    p.axes[1].period(laps, source, index + p.axes[1].shift);
    offset = source * p.axes[1].stride;
#pragma unroll 1
    for (int k = 2; k < p.axis_count; ++k) {
      Index own_index, own_source;
      p.axes[k].size(outer, own_index, Index(outer));
      p.axes[k].period(laps, own_source, own_index + p.axes[k].shift);
      offset += own_source * p.axes[k].stride;
    }
  }

  /// A warp's threads meet the ends of rows at different steps, so this is short: it divides only at an end of axis 1.
  template <class Params>
  __device__ void advance(const Params& p) {
    ++number;
    if (++index == p.axes[1].size.divisor) {
      *this = Row(p, number);
      return;
    }
    const Index next = source + 1 == p.axes[1].period.divisor ? 0 : source + 1;
    offset += (next - source) * p.axes[1].stride;
    source = next;
  }
};

template <class Bits, class Index>
__global__ __launch_bounds__(1024) void circular_pad_kernel(const __grid_constant__ PadParams<Bits, Index> p) {
  constexpr int kWidth = 16 / sizeof(Bits);
  const Index first = (Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x)) * kWidth;
  if (first >= p.count) return;
  const auto& line = p.axes[0];
  Index number, column, laps, source;
  line.size(number, column, first);
  line.period(laps, source, column + line.shift);
  Row<Index> row(p, number);

  // Rows past the end of y wrap round to its first, so every load is inside x.
  cuda::Vector<Bits, kWidth> gathered;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (column == line.size.divisor) {
      column = 0;
      source = line.shift;
      row.advance(p);
    }
    gathered.values[i] = __ldg(p.x + (row.offset + source));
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
  for (int k = 0; k < std::max(padding.axis_count, 2); ++k) {
    const Padding::Axis axis = k < padding.axis_count ? padding.axes[k] : Padding::Axis{1, 1, 0, 0};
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
