#include "formats/core_codes.hpp"

#include <Eigen/Core>
#include <cmath>
#include <numeric>

#include "formats/block.hpp"

namespace ttfuse::formats {
namespace {

constexpr float kLeastScale = std::numeric_limits<float>::min();
/// The usual block scale of the largest value. It leaves the search room above.
constexpr float kTopBlockScale = 256;

/// The values that share a block scale, or 0.
int64_t scaled_run(Format format) { return format == Format::nvfp4 ? kBlock : format == Format::int8 ? 2 * kBlock : 0; }

/// The values that are encoded together.
int64_t encoded_run(Format format) { return std::max<int64_t>(scaled_run(format), kBlock); }

int64_t padded_count(const CoreShape& shape, Format format) { return round_up(shape.elements(), encoded_run(format)); }

/// Fewer values than this are not worth waking threads for.
constexpr int64_t kLeastParallelValues = 1 << 15;

/// Calls `visit(left, right, place in the core, place among the codes)` for each value, from many threads.
template <class Visit>
void for_each_value(const CoreShape& shape, Visit visit) {
  // One order is the other transposed, so this many modes go together, and both stay in cache.
  constexpr int64_t kTile = 32;
  const int64_t modes = shape.out_mode * shape.in_mode;
  const int64_t rights = shape.rank_right;
#pragma omp parallel for collapse(2) if (shape.elements() >= kLeastParallelValues)
  for (int64_t left = 0; left < shape.rank_left; ++left) {
    for (int64_t first = 0; first < modes; first += kTile) {
      for (int64_t right = 0; right < rights; ++right) {
        for (int64_t mode = first; mode < std::min(first + kTile, modes); ++mode)
          visit(left, right, (left * modes + mode) * rights + right, (left * rights + right) * modes + mode);
      }
    }
  }
}

/// Those that bring the largest magnitude of each left index, and then of each right one, to `top`.
std::vector<float> bond_scales_of(std::span<const float> values, const CoreShape& shape, float top) {
  std::vector<float> scales(shape.rank_left + shape.rank_right, kLeastScale);
  const Eigen::Index modes = shape.out_mode * shape.in_mode;
  auto rights = Eigen::ArrayXf::Map(&scales[shape.rank_left], shape.rank_right);
  for (int64_t left = 0; left < shape.rank_left; ++left) {
    const auto slice = Eigen::ArrayXXf::Map(&values[left * modes * shape.rank_right], shape.rank_right, modes);
    const Eigen::ArrayXf largest = slice.abs().rowwise().maxCoeff();
    scales[left] = std::max(kLeastScale, largest.maxCoeff());
    rights = rights.max(largest / scales[left] / top);
  }
  return scales;
}

template <class Codec>
float squared_error(std::span<const float> values, float scale) {
  Block sums{};
  for (size_t at = 0; at < values.size(); at += kBlock) {
    for (int i = 0; i < kBlock; ++i) {
      const float error = Codec::decode(Codec::encode(values[at + i] / scale)) * scale - values[at + i];
      sums[i] += error * error;
    }
  }
  return std::reduce(sums.begin(), sums.end());
}

/// The best of the codes near the usual one. E2M1's steps are uneven, so a scale that maps the largest value to 4, six
/// codes up, often beats the one that maps it to 6.
template <class Codec>
int32_t best_scale_code(std::span<const float> values) {
  const int32_t usual = block_scale_code<Codec>(largest_bits(values.data(), std::ssize(values)), 1);
  const int32_t last = std::min(usual + (kHasBlockScales<Codec> ? 6 : 1), E4M3::kMaxCode);
  std::pair best{std::numeric_limits<float>::infinity(), usual};
  for (int32_t code = std::max(usual - 1, 1); code <= last; ++code) {
    best = std::min(best, {squared_error<Codec>(values, E4M3::decode(code)), code});
  }
  return best.second;
}

float block_scale(const CoreCodes& core, Format format, int64_t at) {
  return core.block_scales.empty() ? 1 : E4M3::decode(core.block_scales[at / scaled_run(format)]);
}

}  // namespace

CoreCounts core_counts(const CoreShape& shape, Format format) {
  const int64_t count = padded_count(shape, format);
  const int64_t run = scaled_run(format);
  return {count / codes_per_byte(format), run == 0 ? 0 : count / run, shape.rank_left + shape.rank_right};
}

CoreCodes encode_core(std::span<const float> values, const CoreShape& shape, Format format) {
  return with_codec(format, [&]<class Codec>(Codec) {
    const CoreCounts counts = core_counts(shape, format);
    const int64_t run = scaled_run(format);
    CoreCodes core{std::vector<uint8_t>(counts.code_bytes), std::vector<uint8_t>(counts.block_scales),
                   bond_scales_of(values, shape, Codec::kMax * (run == 0 ? 1 : kTopBlockScale))};
    std::vector<float> scaled(padded_count(shape, format));
    for_each_value(shape, [&](int64_t left, int64_t right, int64_t at, int64_t code) {
      scaled[code] = values[at] / core.bond_scales[left] / core.bond_scales[shape.rank_left + right];
    });
    const int64_t step = encoded_run(format);
#pragma omp parallel for if (shape.elements() >= kLeastParallelValues)
    for (int64_t first = 0; first < std::ssize(scaled); first += step) {
      if (run > 0) core.block_scales[first / run] = best_scale_code<Codec>(std::span(scaled).subspan(first, run));
      for (int64_t at = first; at < first + step; at += kBlock)
        encode_block<Codec>(&scaled[at], block_scale(core, format, at), &core.codes[at / codes_per_byte(format)]);
    }
    return core;
  });
}

std::vector<double> decode_core(const CoreCodes& core, const CoreShape& shape, Format format) {
  std::vector<float> scaled(padded_count(shape, format));
  with_codec(format, [&]<class Codec>(Codec) {
    for (int64_t at = 0; at < std::ssize(scaled); at += kBlock) {
      const uint8_t* bytes = &core.codes[at / codes_per_byte(format)];
      decode_block<Codec>(bytes, block_scale(core, format, at), &scaled[at]);
    }
  });
  std::vector<double> values(shape.elements());
  for_each_value(shape, [&](int64_t left, int64_t right, int64_t at, int64_t code) {
    values[at] = double{scaled[code]} * core.bond_scales[left] * core.bond_scales[shape.rank_left + right];
  });
  return values;
}

}  // namespace ttfuse::formats
