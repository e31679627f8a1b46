// Blocks of 16 values, their scales, and where cuBLASLt looks for those. For host and device.
#pragma once

#include <array>
#include <limits>
#include <type_traits>

#include "formats/codec.hpp"
#include "tt/integer.hpp"

// GCC unrolls a loop over one block before it tries vectors, and then finds none. A GPU wants it unrolled.
#ifdef __CUDACC__
#define TTFUSE_VECTOR_LOOP
#else
#define TTFUSE_VECTOR_LOOP _Pragma("GCC unroll 1")
#endif

namespace ttfuse::formats {

inline constexpr int kBlock = 16;
using Block = std::array<float, kBlock>;

template <class Codec>
inline constexpr int kBlockBytes = kBlock * Codec::kBits / 8;
template <class Codec>
inline constexpr bool kHasBlockScales = std::is_same_v<Codec, E2M1>;

/// The bits of the largest magnitude. NaN is the largest of all.
constexpr int32_t largest_bits(const float* values, int64_t count) {
  int32_t largest = 0;
  TTFUSE_VECTOR_LOOP
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = magnitude_bits(values[i]);
    largest = bits > largest ? bits : largest;
  }
  return largest;
}

/// The scale that makes a tensor fill its format. It is never 0, and is NaN unless every value is finite.
template <class Codec>
constexpr float tensor_scale(int32_t largest) {
  constexpr float kLeast = std::numeric_limits<float>::min();
  if (largest >= kInfinityBits) return from_bits(kNanBits);
  const float scale = from_bits(largest) / (kHasBlockScales<Codec> ? Codec::kMax * E4M3::kMax : Codec::kMax);
  return scale < kLeast ? kLeast : scale;
}

/// The E4M3 code of the scale for a block whose largest magnitude has these bits.
template <class Codec>
constexpr int32_t block_scale_code(int32_t largest, float tensor_scale) {
  return E4M3::encode(from_bits(largest) / (Codec::kMax * tensor_scale));
}

/// Writes the codes of 16 `values` over `scale`. Of two in a byte, the first takes the low nibble.
template <class Codec>
constexpr void encode_block(const float* values, float scale, uint8_t* bytes) {
  // A scale that has rounded to 0 gives zeros, and not 0 / 0.
  const float divisor = scale == 0 ? from_bits(kInfinityBits) : scale;
  if constexpr (Codec::kBits == 8) {
    std::array<int32_t, kBlock> codes{};
    for (int i = 0; i < kBlock; ++i) codes[i] = Codec::encode(values[i] / divisor);
    for (int i = 0; i < kBlock; ++i) bytes[i] = static_cast<uint8_t>(codes[i]);
  } else {
    for (int first = 0; first < kBlock; first += 8) {
      uint32_t word = 0;
      TTFUSE_VECTOR_LOOP
      for (int i = 0; i < 8; ++i) word |= static_cast<uint32_t>(Codec::encode(values[first + i] / divisor)) << 4 * i;
      for (int i = 0; i < 4; ++i) bytes[first / 2 + i] = static_cast<uint8_t>(word >> 8 * i);
    }
  }
}

template <class Codec>
constexpr void decode_block(const uint8_t* bytes, float scale, float* values) {
  if constexpr (Codec::kBits == 8) {
    std::array<int32_t, kBlock> codes{};
    for (int i = 0; i < kBlock; ++i) codes[i] = bytes[i];
    TTFUSE_VECTOR_LOOP
    for (int i = 0; i < kBlock; ++i) values[i] = Codec::decode(codes[i]) * scale;
  } else {
    for (int first = 0; first < kBlock; first += 8) {
      uint32_t word = 0;
      for (int i = 0; i < 4; ++i) word |= uint32_t{bytes[first / 2 + i]} << 8 * i;
      TTFUSE_VECTOR_LOOP
      for (int i = 0; i < 8; ++i) values[first + i] = Codec::decode(static_cast<int32_t>(word >> 4 * i & 0xF)) * scale;
    }
  }
}

/// A matrix's block scales lie in tiles of 128 rows by 4 blocks. Within a tile, rows 32 apart are neighbours.
class ScaleLayout {
 public:
  constexpr ScaleLayout(int64_t rows, int64_t blocks)
      : row_tiles_(ceil_div(rows, 128)), block_tiles_(ceil_div(blocks, 4)) {}

  [[nodiscard]] constexpr int64_t bytes() const { return kTileBytes * row_tiles_ * block_tiles_; }
  [[nodiscard]] constexpr int64_t offset(int64_t row, int64_t block) const {
    return kTileBytes * block_tiles_ * (row / 128) + 16 * (row % 32) + 4 * (row % 128 / 32) + offset_in_row(block);
  }
  /// From the row's first scale.
  static constexpr int64_t offset_in_row(uint64_t block) {
    return static_cast<int64_t>(kTileBytes * (block / 4) + block % 4);
  }

 private:
  static constexpr int64_t kTileBytes = 512;
  int64_t row_tiles_, block_tiles_;
};

/// The codes and block scales of a QuantizedMatrix, a block at a time.
template <class Codec, class Byte = const uint8_t>
class MatrixCodes {
 public:
  using Pointer = std::conditional_t<std::is_const_v<Byte>, const void*, void*>;

  constexpr MatrixCodes(Pointer codes, Pointer block_scales, int64_t rows, int64_t columns)
      : codes_(static_cast<Byte*>(codes)),
        scales_(static_cast<Byte*>(block_scales)),
        row_blocks_(columns / kBlock),
        layout_(rows, row_blocks_) {}

  [[nodiscard]] constexpr Byte* codes(int64_t row, int64_t block) const {
    return codes_ + (row * row_blocks_ + block) * kBlockBytes<Codec>;
  }
  [[nodiscard]] constexpr Byte* block_scale(int64_t row, int64_t block) const {
    return scales_ + layout_.offset(row, block);
  }

  /// Takes up to kMost blocks of a row. `scale` is the whole matrix's. Each step goes over all the blocks, since one
  /// block's steps would only wait for each other.
  template <int kMost>
  constexpr void encode(int64_t row, int64_t first, int count, const float* values, float scale) const {
    std::array<float, kMost> scales{};
    if constexpr (kHasBlockScales<Codec>) {
      std::array<int32_t, kMost> found{};
      for (int i = 0; i < count; ++i) found[i] = largest_bits(values + i * kBlock, kBlock);
      for (int i = 0; i < count; ++i) found[i] = block_scale_code<Codec>(found[i], scale);
      for (int i = 0; i < count; ++i) scales[i] = scale * E4M3::decode(found[i]);
      for (int i = 0; i < count; ++i) *block_scale(row, first + i) = static_cast<uint8_t>(found[i]);
    }
    for (int i = 0; i < count; ++i) {
      encode_block<Codec>(values + i * kBlock, kHasBlockScales<Codec> ? scales[i] : scale, codes(row, first + i));
    }
  }

  /// Without the whole matrix's scale, and so exact in every 16-bit type.
  constexpr void decode(int64_t row, int64_t block, float* values) const {
    decode_block<Codec>(codes(row, block), kHasBlockScales<Codec> ? E4M3::decode(*block_scale(row, block)) : 1, values);
  }

 private:
  Byte* codes_;
  Byte* scales_;
  int64_t row_blocks_;
  ScaleLayout layout_;
};

}  // namespace ttfuse::formats
