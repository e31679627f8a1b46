#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace ttfuse {

inline constexpr int kMaxCores = 64;
inline constexpr int64_t kMaxBond = 8192;
inline constexpr int64_t kMaxFeatures = int64_t{1} << 24;
inline constexpr int64_t kMaxCoreElements = std::numeric_limits<int32_t>::max();
/// The largest bond of a layer whose rank is chosen on a GPU.
inline constexpr int64_t kMaxDeviceRank = 512;

/// Like any rank at or above the largest bond, this means the whole layer.
inline constexpr int64_t kFullRank = std::numeric_limits<int64_t>::max();

struct CoreShape {
  int64_t rank_left, out_mode, in_mode, rank_right;

  [[nodiscard]] int64_t elements() const { return rank_left * out_mode * in_mode * rank_right; }
  [[nodiscard]] CoreShape sliced(int64_t rank) const {
    return {std::min(rank_left, rank), out_mode, in_mode, std::min(rank_right, rank)};
  }
  bool operator==(const CoreShape&) const = default;
};

/// The shapes of a train's cores. Always valid: the constructors throw on broken bonds and past the limits above.
class Shape {
 public:
  explicit Shape(std::vector<CoreShape> cores);
  /// `bonds` are the inner ones, one fewer than the modes.
  Shape(std::span<const int64_t> in_modes, std::span<const int64_t> out_modes, std::span<const int64_t> bonds);

  [[nodiscard]] const std::vector<CoreShape>& cores() const { return cores_; }
  [[nodiscard]] int64_t in_features() const { return in_features_; }
  [[nodiscard]] int64_t out_features() const { return out_features_; }
  /// The largest bond.
  [[nodiscard]] int64_t full_rank() const { return full_rank_; }
  [[nodiscard]] int64_t parameters(int64_t rank = kFullRank) const;
  [[nodiscard]] std::vector<int64_t> in_modes() const;
  [[nodiscard]] std::vector<int64_t> out_modes() const;
  [[nodiscard]] std::vector<int64_t> bonds() const;
  /// That of W's transpose.
  [[nodiscard]] Shape transposed() const { return {out_modes(), in_modes(), bonds()}; }

  /// False if `rank` is below 1, or if ranks are declared and it is not among them.
  [[nodiscard]] bool allows(int64_t rank, std::span<const int64_t> declared) const;
  /// Clamps `rank` to the full rank. Throws unless it is allowed.
  [[nodiscard]] int64_t active_rank(int64_t rank, std::span<const int64_t> declared = {}) const;
  /// Throws unless the last of `x_shape` is in_features. Returns the tokens: the product of the others.
  [[nodiscard]] int64_t tokens_of(std::span<const int64_t> x_shape) const;

  bool operator==(const Shape&) const = default;

 private:
  std::vector<CoreShape> cores_;
  int64_t in_features_ = 1, out_features_ = 1, full_rank_ = 1;
};

/// Such as "8x8x64 -> 8x8x64, bonds 16x16".
std::string to_string(const Shape& shape);

}  // namespace ttfuse
