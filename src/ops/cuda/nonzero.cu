// Two kernels with a block for each chunk (see Marks). x is read once, no block waits for another, and nothing waits
// for the host, so the run can be captured in a graph.
#include <cutlass/fast_math.h>

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "cuda/launch.cuh"
#include "cuda/vector.cuh"
#include "ops/kernels.hpp"

namespace ttfuse::ops::on_gpu {
namespace {

constexpr int kThreads = Marks::kTile / 32;  // A word of marks for each.

using BlockReduce = cub::BlockReduce<int, kThreads>;
using BlockScan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct NonzeroParams {
  const void* x;
  int64_t elements;
  int tiles, tiles_per_chunk;
  Marks marks;
  int32_t* rows;
  int64_t* count;
  volatile int64_t* announcement;
  int axes;
  cutlass::FastDivmod strides[kMaxAxes], sizes[kMaxAxes];

  __device__ int first_tile() const { return int(blockIdx.x) * tiles_per_chunk; }
  __device__ int end_tile() const { return ::min(first_tile() + tiles_per_chunk, tiles); }
};

/// On the values' bits, less the sign: a NaN or a subnormal counts, and -0 does not.
template <class Bits>
__device__ uint32_t mark_of(Bits value) {
  return Bits(value << 1) != 0 ? 1 : 0;
}

template <class Bits>
__global__ __launch_bounds__(kThreads) void mark_kernel(const __grid_constant__ NonzeroParams p) {
  constexpr int kWidth = 16 / sizeof(Bits);
  constexpr int kLoads = Marks::kTile / kWidth / kThreads;
  __shared__ BlockReduce::TempStorage reduction;
  const auto* x = static_cast<const Bits*>(p.x);
  int count = 0;
  for (int tile = p.first_tile(); tile < p.end_tile(); ++tile) {
    const int first = tile * kLoads * kThreads + threadIdx.x;
    uint32_t marks[kLoads] = {};
    if (int64_t{tile + 1} * Marks::kTile <= p.elements && reinterpret_cast<uintptr_t>(x) % 16 == 0) {
      const auto* vectors = reinterpret_cast<const uint4*>(x) + first;
      cuda::Vector<Bits, kWidth> loaded[kLoads];
#pragma unroll
      for (int v = 0; v < kLoads; ++v) reinterpret_cast<uint4&>(loaded[v]) = __ldg(vectors + v * kThreads);
#pragma unroll
      for (int at = 0; at < kLoads * kWidth; ++at)
        marks[at / kWidth] |= mark_of(loaded[at / kWidth].values[at % kWidth]) << at % kWidth;
    } else {
#pragma unroll 1  // Unrolled, its registers would cost the usual case blocks.
      for (int i = 0; i < kWidth; ++i) {
#pragma unroll
        for (int v = 0; v < kLoads; ++v) {
          const int at = (first + v * kThreads) * kWidth + i;
          marks[v] |= mark_of(at < p.elements ? x[at] : Bits{0}) << i;
        }
      }
    }
    uint8_t* bytes = p.marks.bits + first * kWidth / 8;
#pragma unroll
    for (int v = 0; v < kLoads; ++v) {
      count += __popc(marks[v]);
      if constexpr (kWidth == 4) marks[v] |= __shfl_down_sync(~0U, marks[v], 1) << 4;  // Two threads fill a byte.
      if (threadIdx.x * kWidth % 8 == 0) bytes[v * kThreads * kWidth / 8] = marks[v];
    }
  }
  count = BlockReduce(reduction).Sum(count);
  if (threadIdx.x == 0) p.marks.counts[blockIdx.x] = count;
}

__global__ __launch_bounds__(kThreads) void write_rows_kernel(const __grid_constant__ NonzeroParams p) {
  __shared__ BlockScan::TempStorage scan;
  __shared__ uint16_t found[Marks::kTile];
  // The first block starts first and has no chunk before it, so it is the one to sum them all.
  const unsigned chunks = blockIdx.x == 0 ? gridDim.x : blockIdx.x;
  int sum = 0;
#pragma unroll
  for (int step = 0; step < Marks::kMaxChunks; step += kThreads)
    sum += step + threadIdx.x < chunks ? p.marks.counts[step + threadIdx.x] : 0;
  int total = 0;
  BlockScan(scan).ExclusiveSum(sum, sum, total);  // For its total, which every thread gets.
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    if (p.announcement != nullptr) *p.announcement = total;
    *p.count = total;
  }
  int first_row = blockIdx.x == 0 ? 0 : total;
  if (p.axes == 0) return;

  // Adjacent threads write adjacent indices, and each keeps to one axis, so its divisors stay in registers.
  const int axis = threadIdx.x % p.axes;
  const int own_row = threadIdx.x / p.axes;
  const int rows_per_step = kThreads / p.axes;
  const cutlass::FastDivmod stride = p.strides[axis];
  const cutlass::FastDivmod size = p.sizes[axis];
  for (int tile = p.first_tile(); tile < p.end_tile(); ++tile) {
    uint32_t word = reinterpret_cast<const uint32_t*>(p.marks.bits)[tile * kThreads + threadIdx.x];
    __syncthreads();  // `scan` and `found` are free again.
    int next = 0;
    int rows = 0;
    BlockScan(scan).ExclusiveSum(__popc(word), next, rows);
    for (; word != 0; word &= word - 1) found[next++] = threadIdx.x * 32 + __ffs(word) - 1;
    __syncthreads();
    int32_t* column = p.rows + int64_t{first_row} * p.axes + axis;
    for (int row = own_row < rows_per_step ? own_row : rows; row < rows; row += rows_per_step) {
      int outer, inner, laps, index;
      stride(outer, inner, tile * Marks::kTile + found[row]);
      size(laps, index, outer);
      column[row * p.axes] = index;
    }
    first_row += rows;
  }
}

}  // namespace

void nonzero(const Task& task) {
  const View& x = task.inputs[0];
  const auto tiles = static_cast<int>(ttfuse::ceil_div(x.elements(), Marks::kTile));
  NonzeroParams params{x.data,
                       x.elements(),
                       tiles,
                       std::max(ttfuse::ceil_div(tiles, Marks::kMaxChunks), 1),
                       Marks(task.workspace),
                       task.outputs[0].as<int32_t>(),
                       task.outputs[1].as<int64_t>(),
                       task.announcement,
                       tiles == 0 ? 0 : static_cast<int>(x.shape.size())};
  for (int axis = params.axes - 1, stride = 1; axis >= 0; stride *= static_cast<int>(x.shape[axis--])) {
    params.strides[axis] = cutlass::FastDivmod(stride);
    params.sizes[axis] = cutlass::FastDivmod(static_cast<int>(x.shape[axis]));
  }
  // An empty x still takes a block, which writes the count.
  const cuda::Grid grid{dim3(std::max(ttfuse::ceil_div(tiles, params.tiles_per_chunk), 1)), kThreads};
  if (x.type == Type::f32) {
    cuda::launch<mark_kernel<uint32_t>>(grid, task.stream, params);
  } else {
    cuda::launch<mark_kernel<uint16_t>>(grid, task.stream, params);
  }
  cuda::launch<write_rows_kernel>(grid, task.stream, params);
}

}  // namespace ttfuse::ops::on_gpu
