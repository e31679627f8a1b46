// The gradient of one merged half, as the GPU's kernel for it sees it: for each term r, the sum over tokens of
// P H_r Q^T. P (m x k) and Q (n x j) are a token's x and y_grad, in either order, and H_r (k x j) is the other half.
#pragma once

#include "plan/gpu_smem.hpp"

namespace ttfuse {

struct HalfGradientCase {
  DType dtype;
  int64_t tokens, terms;
  int64_t m, k, j, n;
  /// A token's matrices are stored as k x m and j x n, which is how the right half meets them.
  bool is_transposed;
};

/// The values in the padded copy of a token's matrix, or 0 if the kernel reads its rows in place.
constexpr int64_t padded_values(int64_t rows, int64_t columns) {
  return columns % 8 == 0 ? 0 : rows * round_up(columns, 8);
}

/// Of j and n. A block has kKronRows of m, and up to kMostGradientDepth of k.
inline constexpr std::array kGradientTiles{Tile{1, 64, 64}, Tile{1, 32, 64}, Tile{1, 32, 32}};
inline constexpr int kMostGradientDepth = 128;
inline constexpr int kMostGradientGroups = 4;
/// Each of the four feeding warps has a token on its way.
inline constexpr int kLeastGradientStages = 4;

/// A block sums one patch of a few terms, one a warpgroup, over one chunk each of k and j, and over every `lanes`-th
/// token. Those parts are written apart, and are added in a fixed order afterwards.
struct HalfGradientPlan {
  HalfGradientCase of;
  Tile tile;
  int depth, groups, lanes, stages;
  double predicted_us;

  [[nodiscard]] constexpr int64_t chunks() const { return ceil_div(of.k, depth) * ceil_div(of.j, tile.j); }
  [[nodiscard]] constexpr int64_t parts() const { return chunks() * lanes; }
  [[nodiscard]] constexpr int64_t part_values() const { return of.terms * of.m * of.n; }
  [[nodiscard]] constexpr int64_t patches() const {
    return ceil_div(of.m, kKronRows) * ceil_div(of.n, tile.n) * ceil_div(of.terms, groups);
  }
};

/// Every operand lies in strips as x does. Each warpgroup's H comes first, and then the stages: barriers, P and Q.
struct HalfGradientSmem {
  static constexpr int kAlignment = 8 * kStripBytes;
  int h_bytes, q_in_stage, stage_bytes, ring, total;

  constexpr explicit HalfGradientSmem(const HalfGradientPlan& plan)
      : h_bytes(plan.depth * kStripBytes),
        q_in_stage((plan.of.is_transposed ? plan.depth : round_up(plan.depth, kKronRows)) * kStripBytes),
        stage_bytes(kAlignment + q_in_stage + (plan.of.is_transposed ? plan.tile.j : plan.tile.n) * kStripBytes),
        ring(plan.groups * h_bytes),
        total(ring + plan.stages * stage_bytes) {}
};

/// The rows of every token's matrices are aligned, and made up to 16 bytes with zeros. Strides count elements.
struct HalfGradientCall {
  const void *p, *q;
  int64_t p_stride, q_stride;
  const float* h;
  int64_t h_k_stride, h_j_stride;  ///< The terms follow each other.
  float* parts;                    ///< parts x terms x m x n.
};

}  // namespace ttfuse
