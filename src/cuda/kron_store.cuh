// From a kron warpgroup's registers to y.
#pragma once

#include <cute/arch/copy_sm90.hpp>

#include "cuda/cluster.cuh"
#include "cuda/epilogue.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {

__device__ inline void sync_warpgroup(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(group + 1), "n"(kWarpgroupThreads) : "memory");
}

__host__ __device__ constexpr int largest_divisor(int count, int most) {
  return count % most == 0 ? most : largest_divisor(count, most - 1);
}

/// A 64 x kN patch for each of kTokens tokens. Sums 4 i to 4 i + 3 of a thread are rows m and m + 8, and columns
/// 8 i + n and the next. Without kScales, the scale is the constant 1.
template <class T, int kTokens, int kN, bool kLeftFirst, bool kScales>
class KronStore {
  using Sums = float[kTokens][kN / 2];
  static constexpr int kRows = kLeftFirst ? kKronRows : kN;
  static constexpr int kColumns = kLeftFirst ? kN : kKronRows;
  static constexpr int kPitch = staged_pitch(kColumns, sizeof(T));
  static constexpr int kPassTokens = tokens_per_pass({kTokens, 0, kN});
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kLanesPerRow = std::bit_ceil<unsigned>(kColumns / kVector);
  static constexpr int kRowStep = kWarpgroupThreads / kLanesPerRow;

 public:
  const Output<T>& output;
  int m_begin, n_begin, group;
  unsigned thread;

  __device__ void prefetch_bias() const {
    if (output.bias == nullptr || thread >= kRows) return;
#pragma unroll
    for (int column = 0; column < kColumns; column += 32)
      output.prefetch_bias(first_row() + thread, first_column() + column);
  }

  /// Through shared memory as rows of y, so that the stores are whole lines on either side. `staged` is free.
  __device__ void store(const Sums& y, float scale, int token, uint32_t staged) const {
#pragma unroll 1
    for (int done = 0; done < kTokens; done += kPassTokens) {
      if (done > 0) sync_warpgroup(group);
      // Or the scaled sums of every token would be made ahead of the loop, and spill.
      if constexpr (kScales && kPassTokens < kTokens) scale = __shfl_sync(~0U, scale, 0);
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        if (g - g % kPassTokens == done) stage(y[g], scale, staged + g % kPassTokens * kRows * kPitch);
      }
      sync_warpgroup(group);
      if (output.alignment < 16) {
        if (sizeof(T) == 4 || output.alignment >= 4)
          drain_unaligned<uint32_t>(staged, token + done);
        else if constexpr (sizeof(T) == 2)
          drain_unaligned<T>(staged, token + done);
      } else if (output.activation == Activation::none) {
        drain(staged, token + done);
      } else {
        drain_activated(staged, token + done);
      }
    }
  }

  /// Adds up the patches of a cluster's blocks. Every split-th piece of 16 x 8 goes to the same block.
  __device__ void store_summed(const Sums& y, float scale, int token, const Inbox& inbox, uint32_t received,
                               int split_log2, int part) const {
    using Piece = Vector<float, 4>;
    constexpr int kPieceBytes = 32 * sizeof(Piece);
    constexpr int kWarpPieces = kTokens * kN / 8;
    const int owned = 4 * kWarpPieces >> split_log2;
    const int warp = uniform(thread / 32);
    const int mask = (1 << split_log2) - 1;
    received += thread % 32 * sizeof(Piece);
#pragma unroll
    for (int i = 0; i < kWarpPieces; ++i) {
      const float* sums = &y[0][0] + 4 * i;
      const Piece values{{sums[0], sums[1], sums[2], sums[3]}};
      const int piece = warp * kWarpPieces + i;
      const uint32_t address = received + (part * owned + (piece >> split_log2)) * kPieceBytes;
      // A piece is finished by the same thread of its block, so a block's own need no barrier.
      if ((piece & mask) == part)
        shared_at<Piece>(address) = values;
      else
        inbox.send(piece & mask, address, values);
    }
    const int m = m_begin + warp * 16 + thread % 32 / 4;
    const auto for_each_owned = [&](auto use) {
      unsigned column = (part - warp * kWarpPieces) & mask;
      uint32_t address = received + ((warp * kWarpPieces + column) >> split_log2) * kPieceBytes;
      inbox.barrier.wait(0);
#pragma unroll 1
      for (; column < kWarpPieces; column += mask + 1, address += kPieceBytes) {
        use(token + (kTokens == 1 ? 0 : column / (kN / 8)),
            n_begin + (kTokens == 1 ? column : column % (kN / 8)) * 8 + thread % 4 * 2,
            sum_power_of_two<Piece, 2>(address, owned * kPieceBytes, mask + 1));
      }
    };
    if (output.template is_bare<8>() && output.rows % 8 == 0) {
      const int m_left = (kLeftFirst ? output.rows : output.columns) - m;
      T* const corner = output.y + (kLeftFirst ? m * output.columns : m);
      for_each_owned([&](uint32_t own_token, uint32_t n, Piece sum) {
        const float* v = sum.values;
        const bool is_inside =
            (kTokens == 1 || own_token < output.tokens) && n < (kLeftFirst ? output.columns : output.rows);
        T* to = corner + uint64_t{own_token} * static_cast<uint32_t>(output.features) +
                (kLeftFirst ? n : n * output.columns);
        const auto store_pair = [&](T* at, float low, float high) {
          if (kLeftFirst) return store_rounded(at, {scale * low, scale * high});
          at[0] = T(scale * low);
          at[output.columns] = T(scale * high);
        };
        if (is_inside && m_left > 0) store_pair(to, v[0], v[1]);
        if (is_inside && m_left > 8) store_pair(to + (kLeftFirst ? 8 * output.columns : 8), v[2], v[3]);
      });
    } else {
      for_each_owned([&](uint32_t own_token, int n, Piece sum) {
        const auto slot = [&](int down, int right) {
          return output.template slot<1>(own_token, kLeftFirst ? m + down : n + right,
                                         kLeftFirst ? n + right : m + down);
        };
        output.template store<1, 4>({slot(0, 0), slot(0, 1), slot(8, 0), slot(8, 1)}, scale, sum);
      });
    }
  }

 private:
  __device__ int first_row() const { return kLeftFirst ? m_begin : n_begin; }
  __device__ int first_column() const { return kLeftFirst ? n_begin : m_begin; }

  __device__ static uint32_t staged_at(int m, int n) {
    return kLeftFirst ? m * kPitch + n * sizeof(T) : n * kPitch + m * sizeof(T);
  }

  __device__ void stage(const float (&y)[kN / 2], float scale, uint32_t staged) const {
    const int lane = thread % 32;
    const int m = thread / 32 * 16;
#ifdef CUTE_ARCH_STSM_SM90_ENABLED
    if constexpr (sizeof(T) == 2) {
      using Store = std::conditional_t<kLeftFirst, cute::SM90_U32x4_STSM_N, cute::SM90_U16x8_STSM_T>;
      const uint32_t row = staged + staged_at(m + lane / 8 % 2 * 8, lane / 16 * 8) + lane % 8 * kPitch;
      const auto pair = [&](int i) { return pack_pair<T>(scale * y[i], scale * y[i + 1]); };
#pragma unroll
      for (int n = 0; n < kN; n += 16) {
        Store::copy(pair(n / 2), pair(n / 2 + 2), pair(n / 2 + 4), pair(n / 2 + 6),
                    shared_at<cute::uint128_t>(row + staged_at(0, n)));
      }
      return;
    }
#endif
    const uint32_t own = staged + staged_at(m + lane / 4, lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < kN / 2; ++i) shared_at<T>(own + staged_at(i / 2 % 2 * 8, i / 4 * 8 + i % 2)) = T(scale * y[i]);
  }

  /// The common case.
  __device__ void drain(uint32_t staged, int token) const {
    const int column = thread % kLanesPerRow * kVector;
    if (column >= kColumns || first_column() + column >= output.columns) return;
#pragma unroll
    for (int g = 0; g < kPassTokens; ++g) {
      if (token + g >= output.tokens) return;
      drain_column<uint4, kRows / kRowStep, kRowStep>(staged + g * kRows * kPitch, token + g, thread / kLanesPerRow,
                                                      column, [](auto&) {});
    }
  }

  /// For rows of y that are aligned only to a Run.
  template <class Run>
  __device__ void drain_unaligned(uint32_t staged, int token) const {
    constexpr int kRun = sizeof(Run) / sizeof(T);
    constexpr int kLanes = kColumns / kRun % 32 == 0 ? 32 : kColumns / kRun % 16 == 0 ? 16 : 8;
    constexpr int kStep = kWarpgroupThreads / kLanes;
    constexpr int kSteps = largest_divisor(kRows / kStep, 8);  // More would cost the products registers.
    const int columns = min(kColumns, output.columns - first_column());
#pragma unroll 1
    for (int g = 0; g < min(kPassTokens, output.tokens - token); ++g) {
#pragma unroll 1
      for (int row = 0; row < kRows; row += kSteps * kStep) {
#pragma unroll 1
        for (int column = thread % kLanes * kRun; column < columns; column += kLanes * kRun) {
          drain_column<Run, kSteps, kStep>(staged + g * kRows * kPitch, token + g, row + thread / kLanes, column,
                                           [&](auto& runs) { activate_in_turn<T>(output.activation, runs); });
        }
      }
    }
  }

  /// Moves kSteps runs, kStep rows apart. It is unrolled, with all its loads first, as the tensor cores may be waiting.
  template <class Run, int kSteps, int kStep>
  __device__ void drain_column(uint32_t staged, int token, int row, int column, auto finish) const {
    const int rows_left = output.rows - first_row() - row;
    const uint32_t feature = (first_row() + row) * output.columns + first_column() + column;
    const int64_t at = int64_t{token} * output.features + feature;
    const uint32_t step_bytes = kStep * output.columns * sizeof(T);
    const auto for_each_run = [&](const T* top, auto use) {
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        Run& run = global_at<Run>(top, i, step_bytes);
        if (i * kStep < rows_left) use(i, run);
      }
    };
    Run runs[kSteps];
#pragma unroll
    for (int i = 0; i < kSteps; ++i) runs[i] = shared_at<Run>(staged + (i * kStep + row) * kPitch + column * sizeof(T));
    const auto add = [&](const T* top) {
      Run addends[kSteps] = {};
      for_each_run(top, [&](int i, const Run& from) { addends[i] = from; });
#pragma unroll
      for (int i = 0; i < kSteps; ++i) runs[i] = add_packed<T>(runs[i], addends[i]);
    };
    if (output.bias != nullptr) add(output.bias + feature);
    if (output.residual != nullptr) add(output.residual + at);
    finish(runs);
    for_each_run(output.y + at, [&](int i, Run& to) { to = runs[i]; });
  }

  /// The steps of `drain` in a loop, since an activation's code is long.
  __device__ void drain_activated(uint32_t staged, int token) const {
    const int column = thread % kLanesPerRow * kVector;
#pragma unroll 1
    for (unsigned step = 0; step < kPassTokens * kRows; step += kRowStep) {
      if (column >= kColumns) continue;
      const unsigned row = step + thread / kLanesPerRow;
      const auto slot =
          output.template slot<kVector>(token + step / kRows, first_row() + row % kRows, first_column() + column);
      const auto values = shared_at<Vector<T, kVector>>(staged + row * kPitch + column * sizeof(T));
      Vector<float, kVector> sums;
#pragma unroll
      for (int i = 0; i < kVector; ++i) sums.values[i] = values.values[i];
      output.template store<kVector, 1>({slot}, 1, sums);
    }
  }
};

}  // namespace ttfuse::cuda
