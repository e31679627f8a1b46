// Where the 8-bit copy of a pack's terms lies. It follows the 16-bit pack, which still serves the 16-bit kernels.
#pragma once

#include "plan/gpu_pack.hpp"

namespace ttfuse {

/// 8-bit packs pad k to whole strips of 16-bit x.
inline constexpr int kCodedDepth = 64;

struct CodeScales {
  float output;      ///< What the product of F's and S's codes is multiplied by.
  float first_norm;  ///< No row of F's codes is longer.
  float largest_x;   ///< The code of a token's largest magnitude.
};

/// The largest magnitudes of one term, and the longest row of its F. Each is NaN unless all the values are finite.
struct TermSizes {
  float first_max, first_norm, second_max;
};

/// The bytes of a value in each product.
struct OperandBytes {
  int first, second;
};

/// The second product is in BF16 where j is too short for an 8-bit step. So it is in INT8 with a longer k: T's scale
/// comes from a bound that grows with the root of k, and would leave too few levels.
constexpr OperandBytes coded_bytes(Format format, int64_t padded_k, int64_t padded_j) {
  return {1, padded_j % 32 == 0 && (format != Format::int8 || padded_k == kCodedDepth) ? 1 : 2};
}

/// In bytes from the start of the pack. Each term has F and then S, in bricks.
struct CodePlacement {
  static constexpr int kScalesBytes = kBrickBytes;
  OperandBytes operands;
  int64_t second_in_term, term_bytes;
  int64_t scales, terms, sizes, total;

  constexpr CodePlacement(const PackLayout& pack, Format format, DType dtype)
      : operands(coded_bytes(format, pack.padded_k, pack.padded_j)),
        second_in_term(pack.padded_m * pack.padded_k),
        term_bytes(second_in_term + pack.padded_n * pack.padded_j * operands.second),
        scales(round_up<int64_t>(pack_bytes(pack, dtype), kBrickBytes)),
        terms(scales + kScalesBytes),
        sizes(terms + pack.factors.terms * term_bytes),
        total(sizes + pack.factors.terms * static_cast<int64_t>(sizeof(TermSizes))) {}
};

}  // namespace ttfuse
