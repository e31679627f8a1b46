// Brings tokens into shared memory as bricks, padded with zeros.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warp_mma.cuh"

namespace ttfuse::cuda {

/// x, with each token a row-major matrix: k x j with the left half first, and j x k with the right.
struct Input {
  const char* x;
  int64_t token_bytes;
  int tokens, rows, columns;
  int alignment;  ///< Of every row of those matrices, in bytes.
  int padded_k;
  bool left_first;

  Input(const Job& job, int64_t padded_k) : padded_k(padded_k), left_first(job.plan.factors.first == Side::left) {
    const size_t element = size_of(job.operands.dtype);
    x = static_cast<const char*>(job.call.x);
    token_bytes = job.call.x_stride * element;
    tokens = job.call.tokens;
    rows = left_first ? job.plan.factors.k : job.plan.factors.j;
    columns = left_first ? job.plan.factors.j : job.plan.factors.k;
    alignment = common_alignment(x, token_bytes, columns * element);
  }
};

/// kTokens tokens as values of type Math. Their j axis is cut into chunks of kJ. Within a chunk the bricks run over
/// j, then tokens, then k, so that the chunk is one k x (kTokens kJ) operand. A brick keeps x's own orientation.
template <class Math, int kTokens, int kJ>
struct XTile {
  static constexpr int kBrickColumns = kBrickRowBytes / sizeof(Math);
  /// The bytes from one 32-byte step along k to the next.
  static constexpr int kStepBytes = kTokens * kJ * 32;

  __device__ static int chunk_bytes(const Input& input) { return kTokens * kJ * sizeof(Math) * input.padded_k; }

  /// Starts to load `chunks` chunks from column `j_begin`. `threads` is a multiple of 32.
  template <class T>
  __device__ static void load(const Input& input, uint32_t tile, int64_t token, int j_begin, int chunks, int thread,
                              int threads) {
    if (input.left_first) {
      load_side<T, true>(input, tile, token, j_begin, chunks, thread, threads);
    } else {
      load_side<T, false>(input, tile, token, j_begin, chunks, thread, threads);
    }
  }

  /// t = F X for one warp and the chunk at `chunk`. `f_row` is this lane's load_bricks address in 16 rows of F.
  __device__ static void multiply(const Input& input, float (&t)[kTokens * kJ / 2], uint32_t f_row, uint32_t chunk) {
    clear(t);
    if (input.left_first) {
      multiply_side<true>(t, f_row, chunk, input.padded_k * sizeof(Math) / 32);
    } else {
      multiply_side<false>(t, f_row, chunk, input.padded_k * sizeof(Math) / 32);
    }
  }

 private:
  template <bool kLeftFirst>
  __device__ static void multiply_side(float (&t)[kTokens * kJ / 2], uint32_t f_row, uint32_t chunk, int steps) {
    constexpr int kUnroll = sizeof(Math) == 2 && kTokens * kJ <= 32 ? 4 : 2;
#pragma unroll kUnroll
    for (int step = 0; step < steps; ++step) {
      const uint4 f = load_bricks(f_row + step * 2 * kBrickBytes);
#pragma unroll
      for (int pair = 0; pair < kTokens * kJ / 16; ++pair) {
        warp_mma_pair<Math>(t + 8 * pair, f, fragments<kLeftFirst>(chunk + step * kStepBytes, pair));
      }
    }
  }

  /// The mma.sync operands for columns 16 `pair` to 16 `pair` + 15 of the step at `step`: (x, y), then (z, w).
  /// FP32 columns come in the order 0 4 1 5 2 6 3 7, which leaves the product's accumulators in operand order.
  template <bool kLeftFirst>
  __device__ static uint4 fragments(uint32_t step, int pair) {
    const int lane = lane_index();
    const auto reordered = [](int column) { return sizeof(Math) == 4 ? column / 2 + column % 2 * 4 : column; };
    if constexpr (kLeftFirst && sizeof(Math) == 4) {
      const int column = reordered(lane / 4);
      const uint32_t at = step + (4 * pair + column / 4) * kBrickBytes + lane % 4 * kBrickRowBytes + column % 4 * 4;
      const auto word = [at](int offset) { return shared_at<uint32_t>(at + offset); };
      return {word(0), word(kBrickBytes / 2), word(2 * kBrickBytes), word(2 * kBrickBytes + kBrickBytes / 2)};
    } else {
      return load_bricks<kLeftFirst>(step + lane / 8 % 2 * (kStepBytes / 2) + (2 * pair + lane / 16) * kBrickBytes +
                                     reordered(lane % 8) * kBrickRowBytes);
    }
  }

  template <class T, bool kLeftFirst>
  __device__ static void load_side(const Input& input, uint32_t tile, int64_t token, int j_begin, int chunks,
                                   int thread, int threads) {
    constexpr unsigned kBricksAlongJ = kJ / (kLeftFirst ? kBrickColumns : kBrickRows);
    const int j_bricks = chunks * kBricksAlongJ;
    const int k_bricks = input.padded_k / (kLeftFirst ? kBrickRows : kBrickColumns);
    const int brick_rows = kLeftFirst ? k_bricks : j_bricks;
    const int brick_columns = kLeftFirst ? j_bricks : k_bricks;
    // Eight lanes fill a brick, and a warp's four bricks lie side by side in x if it is that wide.
    const int shift = brick_columns > 2 ? 2 : 1;
    const int owner = thread / kBrickRows;
    const int tokens_left = min(int64_t{kTokens}, input.tokens - token);
    const char* first_token = input.x + token * input.token_bytes;
#pragma unroll 1
    for (int brick_row = owner >> shift; brick_row < brick_rows; brick_row += threads / kBrickRows >> shift) {
      const int row = (kLeftFirst ? 0 : j_begin) + brick_row * kBrickRows + thread % kBrickRows;
#pragma unroll 1
      for (int brick_column = owner & ((1 << shift) - 1); brick_column < brick_columns; brick_column += 1 << shift) {
        const int column = (kLeftFirst ? j_begin : 0) + brick_column * kBrickColumns;
        const unsigned j_brick = kLeftFirst ? brick_column : brick_row;
        const unsigned k_brick = kLeftFirst ? brick_row : brick_column;
        const int brick =
            (j_brick / kBricksAlongJ * k_bricks + k_brick) * kTokens * kBricksAlongJ + j_brick % kBricksAlongJ;
        const uint32_t to = tile + brick * kBrickBytes + thread % kBrickRows * kBrickRowBytes;
        const int count = row < input.rows ? input.columns - column : 0;
        const char* from = first_token + (count > 0 ? row * input.columns + column : 0) * sizeof(T);
        if (std::is_same_v<T, Math> && input.alignment == 16) {
#pragma unroll
          for (int g = 0; g < kTokens; ++g) {
            const bool valid = count > 0 && g < tokens_left;
            copy_async<16>(to + g * kBricksAlongJ * kBrickBytes, from + (valid ? g * input.token_bytes : 0), valid);
          }
        } else {
#pragma unroll 1
          for (int g = 0; g < kTokens; ++g) {
            const bool valid = g < tokens_left;
            load_in_pieces(to + g * kBricksAlongJ * kBrickBytes,
                           reinterpret_cast<const T*>(from + (valid ? g * input.token_bytes : 0)), valid ? count : 0,
                           input.alignment);
          }
        }
      }
    }
  }

  template <int kBytes>
  __device__ static void copy_pieces(uint32_t to, const Math* from, int count) {
#pragma unroll
    for (int at = 0; at < kBrickColumns; at += kBytes / sizeof(Math)) {
      copy_async<kBytes>(to + at * sizeof(Math), from + (at < count ? at : 0), at < count);
    }
  }

  /// One row of a brick from the first `count` values at `from`.
  template <class T>
  __device__ static void load_in_pieces(uint32_t to, const T* from, int count, int alignment) {
    if constexpr (std::is_same_v<T, Math>) {
      if (alignment == 8) return copy_pieces<8>(to, from, count);
      if (alignment == 4) return copy_pieces<4>(to, from, count);
    }
    alignas(16) Math values[kBrickColumns];
#pragma unroll
    for (int at = 0; at < kBrickColumns; ++at) values[at] = at < count ? Math(from[at]) : Math{};
    shared_at<uint4>(to) = reinterpret_cast<const uint4&>(values);
  }
};

}  // namespace ttfuse::cuda
