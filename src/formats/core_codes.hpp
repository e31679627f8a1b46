// A core as codes: value = code x block scale x left bond's scale x right bond's scale. Each bond index has a scale of
// its own, so a small trailing term is as exact as the first. docs/file-format.md gives the layout.
#pragma once

#include <span>
#include <vector>

#include "ttfuse/format.hpp"
#include "ttfuse/shape.hpp"

namespace ttfuse::formats {

/// How many of each part a core has.
struct CoreCounts {
  int64_t code_bytes, block_scales, bond_scales;
};

CoreCounts core_counts(const CoreShape& shape, Format format);

struct CoreCodes {
  std::vector<uint8_t> codes;         ///< In the order (left, right, out, in), padded with zeros.
  std::vector<uint8_t> block_scales;  ///< E4M3. FP8 has none: its exponent does their work.
  std::vector<float> bond_scales;     ///< The left bond's, and then the right's.
};

/// `values` are finite, and in a core's own order.
CoreCodes encode_core(std::span<const float> values, const CoreShape& shape, Format format);

/// The parts have the sizes of core_counts.
std::vector<double> decode_core(const CoreCodes& core, const CoreShape& shape, Format format);

}  // namespace ttfuse::formats
