// Entries of the merged halves, computed in FP32 from the cores in place.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/shared_memory.cuh"
#include "plan/gpu_smem.hpp"
#include "tt/cut.hpp"

namespace ttfuse::cuda {

struct Entry {
  int row, column;
};

/// Both halves of a cut. Half 0 is F and half 1 is S.
template <class T>
class Merger {
 public:
  Merger(const Operands& operands, int64_t rank, const Factoring& factors, int values_at_once)
      : smem_(widest_bond(operands, rank), operands.cores.size(), values_at_once),
        cores_are_float_(operands.core_dtype == DType::f32) {
    int count = 0;
    for (const Side side : {factors.first, opposite(factors.first)}) {
      const Half half = half_of(operands.cores, rank, factors.cut, side);
      const bool is_first = side == factors.first;
      halves_[is_first ? 0 : 1] = {count, half.count, static_cast<int>(is_first ? factors.m : factors.n),
                                   static_cast<int>(is_first ? factors.k : factors.j)};
      for (int k = 0; k < half.count; ++k) steps_[count++] = Step(half.steps[k]);
    }
  }

  __host__ __device__ const MergeSmem& smem() const { return smem_; }

  /// Asks L2 for a half's cores, which the steps would otherwise wait for one after the other. The grid's threads from
  /// `thread` on take 64 bytes each.
  __device__ void prefetch_cores(int half, uint32_t thread) const {
    const uint32_t size = cores_are_float_ ? sizeof(float) : sizeof(T);
    for (int k = 1; k < halves_[half].step_count; ++k) {
      const Step& step = steps_[halves_[half].first_step + k];
      if (uint64_t{thread} * 64 < uint64_t{step.extent} * size)
        prefetch(static_cast<const char*>(step.data) + uint64_t{thread} * 64);
    }
  }

  /// The whole block computes terms [term_begin, term_begin + terms) of entries entry_at(0) to entry_at(count - 1),
  /// where count is at most smem().entries. Term t of entry e is result[e * smem().pitch + t - term_begin], and is
  /// zero outside the half. The result lasts until the next call.
  template <class EntryAt>
  __device__ const float* merge(int half, int count, EntryAt entry_at, int term_begin, int terms,
                                uint32_t memory) const {
    const auto [first_step, step_count, rows, columns] = halves_[half];
    float* from = &shared_at<float>(memory);
    float* to = from + smem_.entries * smem_.pitch;
    int* offsets = reinterpret_cast<int*>(to + smem_.entries * smem_.pitch);
    __syncthreads();
    for (int i = threadIdx.x; i < count * max(step_count, 1); i += blockDim.x) {
      const Entry entry = entry_at(i % count);
      const bool is_inside = entry.row < rows && entry.column < columns;
      if (i < count) from[i * smem_.pitch] = is_inside;
      if (step_count > 0) offsets[i] = is_inside ? steps_[first_step + i / count].offset_of(entry) : -1;
    }
    __syncthreads();
    for (int k = 0; k < step_count; ++k) {
      const Step& step = steps_[first_step + k];
      const bool is_last = k + 1 == step_count;
      const Product product{
          from, to, offsets + k * count, count, smem_.pitch, is_last ? term_begin : 0, is_last ? terms : step.rank_to};
      if (cores_are_float_)
        product.template apply<float>(step);
      else
        product.template apply<T>(step);
      __syncthreads();
      float* const spent = from;
      from = to;
      to = spent;
    }
    return from;
  }

 private:
  struct Step {
    const void* data;
    int rank_from, rank_to, from_stride, to_stride;
    unsigned out_mode, in_mode, out_stride, in_stride, row_divisor, column_divisor, extent;

    Step() = default;
    explicit Step(const Half::Step& s)
        : data(s.data),
          rank_from(s.rank_from),
          rank_to(s.rank_to),
          from_stride(s.from_stride),
          to_stride(s.to_stride),
          out_mode(s.out_mode),
          in_mode(s.in_mode),
          out_stride(s.out_stride),
          in_stride(s.in_stride),
          row_divisor(s.row_divisor),
          column_divisor(s.column_divisor),
          extent((s.rank_from - 1) * s.from_stride + (s.rank_to - 1) * s.to_stride + (s.out_mode - 1) * s.out_stride +
                 (s.in_mode - 1) * s.in_stride + 1) {}

    __device__ int offset_of(Entry entry) const {
      return entry.row / row_divisor % out_mode * out_stride + entry.column / column_divisor % in_mode * in_stride;
    }
  };

  /// Each entry's vector times its matrix of one core.
  struct Product {
    const float* from;
    float* to;
    const int* offsets;
    int count, pitch, begin, width;

    template <class Core>
    __device__ void apply(const Step& step) const {
      // Lanes run along the core's contiguous axis if that is the output, and otherwise along entries, which share it.
      const bool along_output = step.to_stride == 1;
      const unsigned inner = along_output ? width : count;
      for (unsigned i = threadIdx.x; i < count * width; i += blockDim.x) {
        const int entry = along_output ? i / inner : i % inner;
        const int output = along_output ? i % inner : i / inner;
        float sum = 0;
        if (offsets[entry] >= 0) {
          const Core* column = static_cast<const Core*>(step.data) + offsets[entry] + (begin + output) * step.to_stride;
#pragma unroll 16
          for (int r = 0; r < step.rank_from; ++r)
            sum += from[entry * pitch + r] * float(__ldg(column + r * step.from_stride));
        }
        to[entry * pitch + output] = sum;
      }
    }
  };

  struct Span {
    int first_step, step_count, rows, columns;
  };

  static int64_t widest_bond(const Operands& operands, int64_t rank) {
    int64_t widest = 1;
    for (const CoreView& core : operands.cores) widest = std::max(widest, core.shape.sliced(rank).rank_right);
    return widest;
  }

  MergeSmem smem_;
  bool cores_are_float_;
  Span halves_[2];
  Step steps_[kMaxCores];
};

}  // namespace ttfuse::cuda
