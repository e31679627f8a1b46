// One value to one code and back, for host and device. Encoding follows CUDA's conversions: it rounds to nearest even
// and saturates, infinity included. Selections are between integers, so that loops over these vectorise.
#pragma once

#include <bit>

#include "ttfuse/format.hpp"

namespace ttfuse::formats {

inline constexpr int32_t kInfinityBits = 0x7F800000;
inline constexpr int32_t kNanBits = 0x7FC00000;

constexpr float from_bits(int32_t bits) { return std::bit_cast<float>(bits); }
/// These order like the magnitudes, with NaN above infinity.
constexpr int32_t magnitude_bits(float value) { return std::bit_cast<int32_t>(value) & 0x7FFFFFFF; }
constexpr int32_t sign_of(float value) { return static_cast<int32_t>(std::bit_cast<uint32_t>(value) >> 31); }
/// A mask, since a compiler turns a plain condition into a branch round the float arithmetic that feeds it.
constexpr int32_t select(bool first, int32_t a, int32_t b) { return b ^ ((a ^ b) & -static_cast<int32_t>(first)); }

/// A sign, an exponent and a mantissa. Codes above `kLargestCode` are infinity, if there is one, and then NaN.
template <int kExponentBits, int kMantissaBits, int kLargestCode, bool kHasInfinity>
class Minifloat {
  static constexpr int kSignShift = kExponentBits + kMantissaBits;
  static constexpr int kMagnitudeMask = (1 << kSignShift) - 1;
  static constexpr int kDroppedBits = 23 - kMantissaBits;
  /// Turns this format's exponent into a float's.
  static constexpr int32_t kRebias = (128 - (1 << (kExponentBits - 1))) << 23;
  static constexpr int32_t kLeastNormalBits = kRebias + (1 << 23);
  static constexpr int32_t kLargestBits = kRebias + (kLargestCode << kDroppedBits);
  /// The float whose last place is worth one subnormal step. Adding it rounds to whole steps.
  static constexpr int32_t kRounderBits = kLeastNormalBits + (kDroppedBits << 23);

 public:
  static constexpr int kBits = kSignShift + 1;
  static constexpr int kMaxCode = kLargestCode;
  static constexpr float kMax = from_bits(kLargestBits);

  /// NaN becomes the highest positive code, which in a format without NaN is its largest value.
  static constexpr int32_t encode(float value) {
    const int32_t given = magnitude_bits(value);
    const int32_t bits = given < kLargestBits ? given : kLargestBits;
    const int32_t under_half = (1 << (kDroppedBits - 1)) - 1;
    const int32_t normal = (bits - kRebias + under_half + (bits >> kDroppedBits & 1)) >> kDroppedBits;
    const int32_t subnormal = magnitude_bits(from_bits(bits) + from_bits(kRounderBits)) - kRounderBits;
    const int32_t code = select(bits < kLeastNormalBits, subnormal, normal) | sign_of(value) << kSignShift;
    return select(given > kInfinityBits, kMagnitudeMask, code);
  }

  static constexpr float decode(int32_t code) {
    const int32_t magnitude = code & kMagnitudeMask;
    const int32_t subnormal = magnitude_bits(from_bits(kRounderBits + magnitude) - from_bits(kRounderBits));
    const int32_t finite = select(magnitude < 1 << kMantissaBits, subnormal, kRebias + (magnitude << kDroppedBits));
    const int32_t special = select(kHasInfinity && magnitude == kLargestCode + 1, kInfinityBits, kNanBits);
    return from_bits(select(magnitude > kLargestCode, special, finite) | code >> kSignShift << 31);
  }
};

using E4M3 = Minifloat<4, 3, 0x7E, false>;
using E5M2 = Minifloat<5, 2, 0x7B, true>;
using E2M1 = Minifloat<2, 1, 0x7, false>;

struct Int8 {
  static constexpr int kBits = 8;
  /// Scales aim at this on both sides, though -128 is a code too.
  static constexpr float kMax = 127;

  /// NaN becomes 0.
  static constexpr int32_t encode(float value) {
    constexpr float kRounder = 0x1p23F;
    const int32_t given = magnitude_bits(value);
    const int32_t limit = select(sign_of(value) != 0, magnitude_bits(128), magnitude_bits(127));
    const int32_t steps =
        magnitude_bits(from_bits(given < limit ? given : limit) + kRounder) - magnitude_bits(kRounder);
    return select(given > kInfinityBits, 0, select(sign_of(value) != 0, -steps, steps) & 0xFF);
  }

  static constexpr float decode(int32_t code) { return static_cast<float>(static_cast<int8_t>(code)); }
};

/// Calls `visit` with the codec of a format's values.
template <class Visit>
decltype(auto) with_codec(Format format, Visit&& visit) {
  if (format == Format::fp8_e4m3) return visit(E4M3{});
  if (format == Format::fp8_e5m2) return visit(E5M2{});
  if (format == Format::int8) return visit(Int8{});
  return visit(E2M1{});
}

}  // namespace ttfuse::formats
