// Brings a kron warpgroup's tokens into shared memory, padded with zeros.
#pragma once

#include "cuda/input.cuh"
#include "cuda/warp_mma.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {

/// The j axis is cut into chunks of kJ, and a chunk of all the tokens is one k x (kTokens kJ) operand. It keeps x's
/// own orientation, in strips 128 bytes wide with wgmma's swizzle, so that eight lanes copy one line of memory.
template <class T, int kTokens, int kJ, bool kLeftFirst>
class XTile {
  static_assert(sizeof(T) == 2 || !kLeftFirst, "only 16-bit values can be read transposed");
  static constexpr int kPiece = 16 / sizeof(T);
  static constexpr int kStripColumns = kStripBytes / sizeof(T);
  static constexpr int kAcross = kTokens * kJ;
  static constexpr int kRowStep = kWarpgroupThreads / 8;

 public:
  __device__ static uint32_t strip_bytes(int padded_k) { return (kLeftFirst ? padded_k : kAcross) * kStripBytes; }

  /// The offset of 16-byte piece `piece` in row `row` of a strip.
  __device__ static uint32_t swizzled(uint32_t row, uint32_t piece) {
    return row * kStripBytes + (piece ^ row % 8) * 16;
  }

  /// Starts the copies. `thread` counts within the warpgroup.
  __device__ static void load(const Input& input, int padded_k, int padded_j, uint32_t tile, int token, int thread) {
    if (input.alignment == 16) {
      for_each_piece<T, 8>(input, padded_k, padded_j, tile, token, thread,
                           [](uint32_t to, const T* from, int count) { copy_async<16>(to, from, count > 0); });
    } else {
      if (input.alignment < 4) prefetch_tokens(input, token, thread);
      for_each_piece<T, 1>(input, padded_k, padded_j, tile, token, thread, [&](uint32_t to, const T* from, int count) {
        copy_unaligned(to, from, count, input.alignment);
      });
    }
  }

  /// The same for x in 8-bit codes, whose rows are aligned. Each piece's codes fill its first half.
  __device__ static void load_codes(const Input& input, int padded_k, int padded_j, uint32_t tile, int token,
                                    int thread) {
    for_each_piece<char, 8>(input, padded_k, padded_j, tile, token, thread,
                            [](uint32_t to, const char* from, int count) { copy_async<8>(to, from, count > 0); });
  }

 private:
  /// Single values cannot be copied asynchronously, so each piece would wait for device memory in turn.
  __device__ static void prefetch_tokens(const Input& input, int token, int thread) {
#pragma unroll 1
    for (int g = token; g < min(token + kTokens, input.tokens); ++g) {
#pragma unroll 1
      for (uint32_t at = thread * 64; at < input.k * input.j * uint32_t{sizeof(T)}; at += kWarpgroupThreads * 64)
        prefetch(input.x + g * input.token_bytes + at);
    }
  }

  /// Calls `copy(to, from, count)` for each of this thread's pieces, of which the first `count` values exist.
  template <class From, int kUnroll, class Copy>
  __device__ static void for_each_piece(const Input& input, int padded_k, int padded_j, uint32_t tile, int token,
                                        unsigned thread, Copy copy) {
    const int row = thread / 8;
    const int column = thread % 8 * kPiece;
    const char* first_token = input.x + token * input.token_bytes;
    const auto matrix = [&](int g) { return reinterpret_cast<const From*>(first_token + g * input.token_bytes); };
    const auto exists = [&](int g) { return g == 0 || token + g < input.tokens; };
    tile += swizzled(row, thread % 8);
    int chunk_j = 0;
#pragma unroll 1
    do {
      if constexpr (kLeftFirst) {
#pragma unroll kUnroll
        for (int strip = 0; strip < kAcross; strip += kStripColumns, tile += strip_bytes(padded_k)) {
          if (strip + column >= kAcross) continue;
          const int g = static_cast<unsigned>(strip + column) / kJ % kTokens;
          const int j = chunk_j + static_cast<unsigned>(strip + column) % kJ;
          const int count = exists(g) ? input.j - j : 0;
          const From* from = matrix(g) + j;
#pragma unroll 1
          for (int begin = 0; begin < padded_k; begin += 4 * kRowStep) {
#pragma unroll kUnroll
            for (int k = begin; k < begin + 4 * kRowStep; k += kRowStep) {
              if (k < padded_k)
                copy(tile + k * kStripBytes, from + static_cast<uint32_t>((k + row) * input.j),
                     k + row < input.k ? count : 0);
            }
          }
        }
      } else {
#pragma unroll 1
        for (int k = column; k - column < padded_k; k += kStripColumns, tile += strip_bytes(padded_k)) {
          if (k >= padded_k) continue;
#pragma unroll kUnroll
          for (int across = 0; across < kAcross; across += kRowStep) {
            const int j = chunk_j + across % kJ + row;
            copy(tile + across * kStripBytes, matrix(across / kJ) + static_cast<uint32_t>(j * input.k + k),
                 exists(across / kJ) && j < input.j ? input.k - k : 0);
          }
        }
      }
      chunk_j += kJ;
    } while (chunk_j < padded_j);
  }

  template <int kBytes>
  __device__ static void copy_parts(uint32_t to, const T* from, int count) {
#pragma unroll
    for (int at = 0; at < kPiece; at += kBytes / sizeof(T))
      copy_async<kBytes>(to + at * sizeof(T), from + at, at < count);
  }

  __device__ static void copy_unaligned(uint32_t to, const T* from, int count, int alignment) {
    if (alignment == 8) return copy_parts<8>(to, from, count);
    if (alignment == 4) return copy_parts<4>(to, from, count);
    Vector<T, kPiece> piece;
#pragma unroll
    for (int at = 0; at < kPiece; ++at) piece.values[at] = at < count ? from[at] : T{};
    shared_at<uint4>(to) = reinterpret_cast<const uint4&>(piece);
  }
};

}  // namespace ttfuse::cuda
