// Brings a kron warpgroup's tokens into shared memory as bricks, padded with zeros.
#pragma once

#include "cuda/input.cuh"
#include "cuda/warp_mma.cuh"

namespace ttfuse::cuda {

/// The j axis is cut into chunks of kJ. Within a chunk the bricks run over j, then tokens, then k, so that the chunk
/// is one k x (kTokens kJ) operand. A brick keeps x's own orientation.
template <class T, int kTokens, int kJ, bool kLeftFirst>
class XTile {
  static_assert(sizeof(T) == 2 || !kLeftFirst, "only 16-bit bricks can be read transposed");
  static constexpr int kBrickDepth = kBrickRowBytes / sizeof(T);
  static constexpr int kBricksAcross = kTokens * kJ / 8;

 public:
  /// The bytes from one 32-byte step along k to the next.
  static constexpr int kStepBytes = 2 * kBricksAcross * kBrickBytes;

  /// Starts the copies. `thread` counts within the warpgroup.
  __device__ static void load(const Input& input, int padded_k, int padded_j, uint32_t tile, int token, int thread) {
    if (input.alignment == 16) {
      for_each_row<kBricksAcross / 4>(input, padded_k, padded_j, tile, token, thread,
                                      [](uint32_t to, const T* from, int count) { copy_async<16>(to, from, count > 0); });
    } else {
      for_each_row<1>(input, padded_k, padded_j, tile, token, thread,
                      [&](uint32_t to, const T* from, int count) { copy_unaligned(to, from, count, input.alignment); });
    }
  }

 private:
  /// Calls `copy(to, from, count)` for each of this thread's brick rows, of which the first `count` values exist.
  /// Eight lanes fill a brick, and a warp's four bricks lie side by side in x.
  template <int kUnroll, class Copy>
  __device__ static void for_each_row(const Input& input, int padded_k, int padded_j, uint32_t tile, int token, int thread, Copy copy) {
    const unsigned row = thread % kBrickRows;
    const unsigned first_across = kLeftFirst ? thread / kBrickRows % 4 : thread / 32;
    const unsigned first_deep = kLeftFirst ? thread / 32 : thread / kBrickRows % 4;
    const char* first_token = input.x + token * input.token_bytes;
    tile += (first_deep * kBricksAcross + first_across) * kBrickBytes + row * kBrickRowBytes;
    int chunk_j = kLeftFirst ? 0 : row;
#pragma unroll 1
    do {
      uint32_t to = tile;
#pragma unroll 1
      for (int k = first_deep * kBrickDepth + (kLeftFirst ? row : 0); k < padded_k; k += 4 * kBrickDepth, to += 2 * kStepBytes) {
#pragma unroll kUnroll
        for (int i = 0; i < kBricksAcross; i += 4) {
          const int g = (first_across + i) / (kJ / 8) % kTokens;
          const int j = chunk_j + (first_across + i) % (kJ / 8) * 8;
          const bool is_inside = (g == 0 || token + g < input.tokens) && j < input.j && k < input.k;
          const uint32_t at = kLeftFirst ? k * input.j + j : j * input.k + k;
          copy(to + i * kBrickBytes, reinterpret_cast<const T*>(first_token + g * input.token_bytes) + at,
               is_inside ? (kLeftFirst ? input.j - j : input.k - k) : 0);
        }
      }
      tile += kTokens * kJ * sizeof(T) * padded_k;
      chunk_j += kJ;
    } while (chunk_j < padded_j);
  }

  template <int kBytes>
  __device__ static void copy_pieces(uint32_t to, const T* from, int count) {
#pragma unroll
    for (int at = 0; at < kBrickDepth; at += kBytes / sizeof(T)) copy_async<kBytes>(to + at * sizeof(T), from + at, at < count);
  }

  __device__ static void copy_unaligned(uint32_t to, const T* from, int count, int alignment) {
    if (alignment == 8) return copy_pieces<8>(to, from, count);
    if (alignment == 4) return copy_pieces<4>(to, from, count);
    Vector<T, kBrickDepth> row;
#pragma unroll
    for (int at = 0; at < kBrickDepth; ++at) row.values[at] = at < count ? from[at] : T{};
    shared_at<uint4>(to) = reinterpret_cast<const uint4&>(row);
  }
};

}  // namespace ttfuse::cuda
