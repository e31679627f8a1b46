// Turns a kron warpgroup's tokens into 8-bit codes, with a scale for each token.
#pragma once

#include "cuda/codes.cuh"
#include "cuda/kron_store.cuh"
#include "cuda/x_tile.cuh"

namespace ttfuse::cuda {

template <int kTokens>
struct TokenScales {
  float output[kTokens];  ///< What a token's sums are multiplied by. NaN unless all its values are finite.
  /// For an INT8 intermediate: T times this has its code in the top byte.
  uint32_t narrowing[kTokens];
};

/// Reads an XTile with the right half first, and writes each chunk as bricks. A warp encodes rows of one token.
/// Source is a 16-bit type, or Code itself: such codes are kept, and in FP8 only move by a power of two.
template <class Source, class Code, bool kNarrows, int kTokens, int kJ>
class XCodes {
  static constexpr bool kIsGiven = std::is_same_v<Source, Code>;
  using T = std::conditional_t<kIsGiven, __half, Source>;
  using X = XTile<T, kTokens, kJ, false>;
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  using Piece = std::conditional_t<kIsGiven, Vector<uint32_t, 2>, Vector<Pair, 4>>;
  static constexpr bool kKeepsCodes = kIsGiven && kIsInteger<Code>;
  static constexpr int kAcross = kTokens * kJ;
  static constexpr int kTokenWarps = 4 / kTokens;
  static constexpr uint32_t kTileStripBytes = kAcross * kStripBytes;
  static_assert(4 % kTokens == 0 && kAcross % 32 == 0);

 public:
  uint32_t tile, codes;
  int strips, chunks;  ///< A chunk has that many strips.
  int group;
  unsigned thread;

  /// This thread's own copies have arrived. Afterwards the tile is free, and `fence` has published the codes.
  template <class Fence>
  __device__ TokenScales<kTokens> encode(CodeScales pack, Fence fence) const {
    if constexpr (!kKeepsCodes) share_largest();
    sync_warpgroup(group);
    const auto largest = shared_at<Vector<uint32_t, 4>>(exchange());
    TokenScales<kTokens> scales;
    float own_scale = 0;
#pragma unroll
    for (int g = 0; g < kTokens; ++g) {
      // The least keeps the reciprocal finite.
      const float size =
          kKeepsCodes ? pack.largest_x : __uint_as_float(max(largest_of(largest, g), __float_as_uint(0x1p-110F)));
      float step = __fdividef(1, pack.largest_x) * size;
      if constexpr (kIsGiven) step = kKeepsCodes ? 1 : power_of_two_above(fmaxf(step, 0x1p-14F));
      scales.output[g] = isfinite(size) ? step * pack.output : NAN;
      if (g == warp() / kTokenWarps) own_scale = __fdividef(1, step);
    }
    const uint32_t longest = write_codes(own_scale);
    if constexpr (kNarrows) share(longest, 1);
    fence();
    sync_warpgroup(group);
    if constexpr (kNarrows) {
      const auto squares = shared_at<Vector<uint32_t, 4>>(exchange() + 16);
#pragma unroll
      for (int g = 0; g < kTokens; ++g) {
        // No entry of T passes the product of two lengths, so its code cannot wrap, whatever x is.
        const float most = __fdividef(127.2F * 0x1p24F, pack.first_norm) * rsqrtf(max(largest_of(squares, g), 127U));
        scales.narrowing[g] = static_cast<uint32_t>(most);
        scales.output[g] *= __fdividef(0x1p24F, scales.narrowing[g]);
      }
    }
    return scales;
  }

 private:
  __device__ static float power_of_two_above(float value) {
    return __uint_as_float((__float_as_uint(value) + 0x7fffff) & 0x7f800000);
  }

  __device__ unsigned warp() const { return thread / 32; }
  /// Two rows of a word for each warp, in place of the barriers that only a cluster needs.
  __device__ uint32_t exchange() const { return shared_base() + 32 * group; }

  __device__ void share(uint32_t value, int row) const {
    shared_at<uint32_t>(exchange() + 16 * row + 4 * warp()) = __reduce_max_sync(~0U, value);
  }

  __device__ static uint32_t largest_of(const Vector<uint32_t, 4>& shared, int token) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = 0; i < kTokenWarps; ++i) largest = max(largest, shared.values[token * kTokenWarps + i]);
    return largest;
  }

  /// Calls `visit(values, codes)` with the addresses of each run of 16 that this thread takes.
  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
    const uint32_t first_row = warp() * (kAcross / 4);
    const uint32_t row_bytes = strips * kCodedDepth;
    uint32_t from = tile + X::swizzled(first_row + thread % 8, thread % 32 / 8 * 2);
    uint32_t to = codes + first_row * row_bytes + thread % 32 * kBrickRowBytes;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; ++chunk, to += (kAcross - kBrickRows) * row_bytes) {
#pragma unroll 1
      for (int strip = 0; strip < strips; ++strip, from += kTileStripBytes, to += 4 * kBrickBytes) {
        Piece runs[kAcross / 32][2];
#pragma unroll
        for (int i = 0; i < kAcross / 32; ++i) {
          runs[i][0] = load(from + i * kBrickRows * kStripBytes);
          runs[i][1] = load((from ^ 16) + i * kBrickRows * kStripBytes);
        }
#pragma unroll
        for (int i = 0; i < kAcross / 32; ++i) visit(runs[i], to + i * kBrickRows * row_bytes);
      }
    }
  }

  __device__ static Piece load(uint32_t address) {
    const auto words = shared_at<std::conditional_t<kIsGiven, uint2, uint4>>(address);
    return reinterpret_cast<const Piece&>(words);
  }

  __device__ static Pair pair_at(const Piece& piece, int index) {
    if constexpr (kIsGiven)
      return __nv_cvt_fp8x2_to_halfraw2(piece.values[index / 2] >> index % 2 * 16, __NV_E4M3);
    else
      return piece.values[index];
  }

  /// The codes of a piece's first or second half, times `scale`.
  __device__ static uint32_t encoded(const Piece& piece, int half, float scale) {
    if constexpr (kKeepsCodes) {
      return piece.values[half];
    } else if constexpr (kIsGiven) {
      const auto moved = [&](int index) { return pair_at(piece, 2 * half + index) * __float2half2_rn(scale); };
      return __nv_fp8x4_e4m3(moved(0), moved(1)).__x;
    } else {
      const float2 low = unpack(piece.values[2 * half]), high = unpack(piece.values[2 * half + 1]);
      return encode_four<Code>(low.x, low.y, high.x, high.y, scale);
    }
  }

  /// In magnitude, with any sign. NaN wins.
  __device__ static Pair larger(Pair a, Pair b) {
    uint32_t& bits = reinterpret_cast<uint32_t&>(a);
    if constexpr (std::is_same_v<T, __half>)
      asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(bits) : "r"(reinterpret_cast<uint32_t&>(b)));
    else
      asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(bits) : "r"(reinterpret_cast<uint32_t&>(b)));
    return a;
  }

  /// As the bits of a float, in which NaN is the largest of all.
  __device__ void share_largest() const {
    Pair largest{};
    const auto take = [&](const Piece& piece) {
      const auto of_half = [&](int half) { return larger(pair_at(piece, 2 * half), pair_at(piece, 2 * half + 1)); };
      largest = larger(largest, larger(of_half(0), of_half(1)));
    };
    if constexpr (kTokens == 1) {
      // The pieces that this thread copied, for which it need not wait for the others.
      uint32_t from = tile + X::swizzled(thread / 8, thread % 8);
#pragma unroll 1
      for (int strip = strips * chunks; strip > 0; --strip, from += kTileStripBytes) {
#pragma unroll
        for (int row = 0; row < kAcross; row += kWarpgroupThreads / 8) take(load(from + row * kStripBytes));
      }
    } else {
      sync_warpgroup(group);
      for_each_run([&](const Piece(&run)[2], uint32_t) {
        take(run[0]);
        take(run[1]);
      });
    }
    share(__float_as_uint(unpack(larger(largest, __lowhigh2highlow(largest))).x) & 0x7fffffff, 0);
  }

  /// Returns the square of the longest row that it met, if that is wanted. A row is then one strip.
  __device__ uint32_t write_codes(float scale) const {
    int longest = 0;
    for_each_run([&](const Piece(&run)[2], uint32_t to) {
      uint32_t words[4];
      int square = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = encoded(run[i / 2], i % 2, scale);
        if constexpr (kNarrows) square = __dp4a(static_cast<int>(words[i]), static_cast<int>(words[i]), square);
      }
      shared_at<uint4>(to) = {words[0], words[1], words[2], words[3]};
      if constexpr (kNarrows) {
        square += __shfl_xor_sync(~0U, square, 8);
        longest = max(longest, square + __shfl_xor_sync(~0U, square, 16));
      }
    });
    return longest;
  }

  __device__ static float2 unpack(__half2 pair) { return __half22float2(pair); }
  __device__ static float2 unpack(__nv_bfloat162 pair) {
    const uint32_t bits = reinterpret_cast<const uint32_t&>(pair);
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
  }
};

}  // namespace ttfuse::cuda
