// The shared memory of each kernel. The planner takes the totals and the launchers take the offsets, all in bytes.
#pragma once

#include "plan/gpu_pack.hpp"
#include "ttfuse/shape.hpp"

namespace ttfuse {

inline constexpr int kMaxStages = 32;

/// An output patch waits in shared memory as FP32 rows of y. The padding spreads a warp's stores over the banks.
constexpr int staged_pitch(Side first, int m, int n) { return first == Side::left ? n + 8 : m + 4; }
constexpr int staged_floats(Side first, int m, int n) {
  return (first == Side::left ? m : n) * staged_pitch(first, m, n);
}

/// The partial sums that a cluster's blocks send each other.
constexpr int64_t inbox_bytes(const Tiling& t) {
  return t.split > 1 ? int64_t{t.tokens} * t.m * t.n * sizeof(float) : 0;
}

struct KronSmem {
  static constexpr int kBarrierBytes = 768;
  int64_t stage_bytes, second_in_stage;  ///< The stages start after the barriers.
  int64_t groups, group_bytes;           ///< Then each warpgroup has its x buffers, its patch and its inbox.
  int64_t x_bytes, staged_in_group, inbox_in_group;
  int64_t total;

  constexpr KronSmem(const PackLayout& pack, const Tiling& t)
      : stage_bytes(2 * (t.m * pack.padded_k + t.n * pack.padded_j)),
        second_in_stage(2 * (t.m * pack.padded_k)),
        groups(kBarrierBytes + t.stages * stage_bytes),
        group_bytes(0),
        x_bytes(2 * (t.tokens * pack.padded_k * pack.padded_j)),
        staged_in_group(t.x_buffers * x_bytes),
        inbox_in_group(staged_in_group + int64_t{sizeof(float)} * tokens_per_pass({t.tokens, t.j, t.n}) *
                                             staged_floats(pack.factors.first, t.m, t.n)),
        total(0) {
    group_bytes = round_up(inbox_in_group + inbox_bytes(t), kBrickBytes);
    total = groups + group_bytes * (t.warps / 4);
  }
};

/// Merging holds two vectors of the widest bond for each entry, and each entry's offset into every core.
struct MergeSmem {
  int entries, pitch;
  int64_t total;

  constexpr MergeSmem(int64_t widest_bond, int64_t cores)
      : entries(static_cast<int>(std::clamp<int64_t>(4200 / (widest_bond | 1), 1, 64))),
        pitch(static_cast<int>(widest_bond | 1)),
        total(int64_t{4} * entries * (2 * int64_t{pitch} + cores)) {}
};

struct DecodeSmem {
  int64_t x, first, second, staged, inbox, extra;  ///< `extra` is the end, where the chain tactic merges.

  constexpr DecodeSmem(int64_t padded_k, Side side, int64_t element_bytes, const Tiling& t)
      : x(kBrickBytes),
        first(x + element_bytes * t.tokens * padded_k * t.slab),
        second(first + element_bytes * t.stages * t.m * padded_k),
        staged(second + element_bytes * t.stages * t.n * t.slab),
        inbox(staged + int64_t{sizeof(float)} * t.warps * t.tokens * staged_floats(side, t.m, t.n)),
        extra(inbox + inbox_bytes(t)) {}
};

struct LowrankSmem {
  static constexpr int kPartialPitch = kPanel + 4;
  int64_t hidden_pitch;  ///< 64 bytes past a multiple of 128, so that two rows' reads share no bank.
  int64_t hidden, total;

  constexpr LowrankSmem(int64_t terms, int64_t element_bytes, const Tiling& t)
      : hidden_pitch((round_up(terms, kPanel) * element_bytes) | 64),
        hidden(int64_t{sizeof(float)} * t.warps * t.tokens * kPartialPitch),
        total(hidden + t.tokens * hidden_pitch) {}
};

}  // namespace ttfuse
