// Entries of the merged halves, computed in FP32 from the cores in place.
#pragma once

#include <cutlass/fast_math.h>

#include "cuda/launch.cuh"
#include "cuda/panel.cuh"
#include "plan/gpu_smem.hpp"
#include "tt/cut.hpp"

namespace ttfuse::cuda {

struct Entry {
  int row, column;
};

/// A Half::Step in 32 bits.
struct MergeStep {
  const void* data;
  int rank_from, rank_to, from_stride, to_stride, out_stride, in_stride;
  unsigned extent;
  bool has_whole_pieces;  ///< Each column of a matrix is a run of aligned 16-byte pieces.
  cutlass::FastDivmod out_mode, in_mode, row_divisor, column_divisor;

  MergeStep() = default;
  MergeStep(const Half::Step& s, int64_t element_bytes)
      : data(s.data),
        rank_from(s.rank_from),
        rank_to(s.rank_to),
        from_stride(s.from_stride),
        to_stride(s.to_stride),
        out_stride(s.out_stride),
        in_stride(s.in_stride),
        extent((s.rank_from - 1) * s.from_stride + (s.rank_to - 1) * s.to_stride + (s.out_mode - 1) * s.out_stride +
               (s.in_mode - 1) * s.in_stride + 1),
        has_whole_pieces(s.from_stride == 1 &&
                         common_alignment(s.data, element_bytes * (s.rank_from | (s.rank_to > 1 ? s.to_stride : 0) |
                                                                   s.out_stride | s.in_stride)) == 16),
        out_mode(s.out_mode),
        in_mode(s.in_mode),
        row_divisor(s.row_divisor),
        column_divisor(s.column_divisor) {}

  __device__ int offset_of(Entry entry) const {
    int out, in;
    out_mode.divmod(out, row_divisor.div(entry.row));
    in_mode.divmod(in, column_divisor.div(entry.column));
    return out * out_stride + in * in_stride;
  }
};

inline constexpr int kBatch = 16;

/// The values from `r` on of one column of a core's matrix, with stand-ins past its end. Merging is all latency, so
/// these loads go out together whatever the rank.
template <class Core>
__device__ Vector<float, kBatch> load_batch(const Core* column, const MergeStep& step, int r) {
  constexpr int kPiece = 16 / sizeof(Core);
  const int left = step.rank_from - r;
  Vector<float, kBatch> batch;
  column += r * step.from_stride;
  asm("" : "+l"(column));  // Or each load's address would be worked out from the start of the core.
  if (step.has_whole_pieces) {
    uint4 pieces[kBatch / kPiece];
#pragma unroll
    for (int at = 0; at < kBatch; at += kPiece) pieces[at / kPiece] = load_or_zero(column + at, at < left);
#pragma unroll
    for (int at = 0; at < kBatch; ++at) batch.values[at] = reinterpret_cast<const Core*>(pieces)[at];
  } else {
    Core values[kBatch];
#pragma unroll
    for (int at = 0; at < kBatch; ++at)
      values[at] = __ldg(column + static_cast<uint32_t>(min(at, left - 1) * step.from_stride));
#pragma unroll
    for (int at = 0; at < kBatch; ++at) batch.values[at] = values[at];
  }
  return batch;
}

inline int64_t widest_bond(const Operands& operands, int64_t rank) {
  int64_t widest = 1;
  for (const CoreView& core : operands.cores) widest = std::max(widest, core.shape.sliced(rank).rank_right);
  return widest;
}

/// Both halves of a cut of at most kCores cores. Half 0 is F and half 1 is S.
template <class T, int kCores = kMaxCores>
class Merger {
 public:
  Merger(const Operands& operands, int64_t rank, const Factoring& factors, const MergeSmem& smem)
      : smem_(smem), cores_are_float_(operands.core_dtype == DType::f32) {
    int count = 0;
    for (const Side side : {factors.first, opposite(factors.first)}) {
      const Half half = half_of(operands.cores, rank, factors.cut, side);
      const bool is_first = side == factors.first;
      halves_[is_first ? 0 : 1] = {count, half.count, static_cast<int>(is_first ? factors.m : factors.n),
                                   static_cast<int>(is_first ? factors.k : factors.j)};
      for (int k = 0; k < half.count; ++k) steps_[count++] = MergeStep(half.steps[k], size_of(operands.core_dtype));
    }
  }

  __host__ __device__ const MergeSmem& smem() const { return smem_; }
  __device__ int step_count(int half) const { return halves_[half].step_count; }

  /// Asks L2 for a half's cores, which the steps would otherwise wait for one after the other. The grid's threads from
  /// `thread` on take 64 bytes each.
  __device__ void prefetch_cores(int half, uint32_t thread) const {
    const uint32_t size = cores_are_float_ ? sizeof(float) : sizeof(T);
    for (int k = 1; k < step_count(half); ++k) {
      if (uint64_t{thread} * 64 < uint64_t{step(half, k).extent} * size)
        prefetch(static_cast<const char*>(step(half, k).data) + uint64_t{thread} * 64);
    }
  }

  /// The whole block takes entries entry_at(0) to entry_at(count - 1) through the half's first `steps` steps, where
  /// count is at most smem().entries. Of the last bond reached it keeps the indices [begin, begin + width). Index t of
  /// entry e is result[e * smem().pitch + t - begin], and is zero outside the half. The result lasts until the next
  /// call.
  template <class EntryAt>
  __device__ float* merge(int half, int steps, int count, EntryAt entry_at, int begin, int width,
                          uint32_t memory) const {
    float* from = &shared_at<float>(memory);
    float* to = from + smem_.entries * smem_.pitch;
    int* offsets = reinterpret_cast<int*>(to + smem_.entries * smem_.pitch);
    __syncthreads();
    for (int i = threadIdx.x; i < count * max(steps, 1); i += blockDim.x) {
      const Entry entry = entry_at(i % count);
      const bool is_inside = entry.row < halves_[half].rows && entry.column < halves_[half].columns;
      if (i < count) from[i * smem_.pitch] = is_inside;
      if (steps > 0) offsets[i] = is_inside ? step(half, i / count).offset_of(entry) : -1;
    }
    __syncthreads();
    for (int k = 0; k < steps; ++k) {
      const MergeStep& own = step(half, k);
      const bool is_last = k + 1 == steps;
      const Product product{
          from, to, offsets + k * count, count, smem_.pitch, is_last ? begin : 0, is_last ? width : own.rank_to};
      if (cores_are_float_)
        product.apply(own, static_cast<const float*>(own.data));
      else
        product.apply(own, static_cast<const T*>(own.data));
      __syncthreads();
      float* const spent = from;
      from = to;
      to = spent;
    }
    return from;
  }

 private:
  /// Each entry's vector times its matrix of one core.
  struct Product {
    const float* from;
    float* to;
    const int* offsets;
    int count, pitch, begin, width;

    template <class Core>
    __device__ void apply(const MergeStep& step, const Core* core) const {
      // Lanes run along the core's contiguous axis if that is the output, and otherwise along entries, which share it.
      const bool along_output = step.to_stride == 1;
      const unsigned inner = along_output ? width : count;
      for (unsigned i = threadIdx.x; i < count * width; i += blockDim.x) {
        const int entry = along_output ? i / inner : i % inner;
        const int output = along_output ? i % inner : i / inner;
        float sum = 0;
        if (offsets[entry] >= 0) {
          const Core* column = core + offsets[entry] + (begin + output) * step.to_stride;
          if (step.rank_from == 1) {
            sum = from[entry * pitch] * float(*column);
          } else {
#pragma unroll 1
            for (int r = 0; r < step.rank_from; r += kBatch) {
              const auto batch = load_batch(column, step, r);
#pragma unroll
              for (int at = 0; at < kBatch; ++at) {
                if (r + at < step.rank_from) sum += from[entry * pitch + r + at] * batch.values[at];
              }
            }
          }
        }
        to[entry * pitch + output] = sum;
      }
    }
  };

  __device__ const MergeStep& step(int half, int k) const { return steps_[halves_[half].first_step + k]; }

  struct Span {
    int first_step, step_count, rows, columns;
  };

  MergeSmem smem_;
  bool cores_are_float_;
  Span halves_[2];
  MergeStep steps_[kCores];
};

}  // namespace ttfuse::cuda
