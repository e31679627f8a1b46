// The shared memory of each kernel. The planner takes the totals and the launchers take the offsets, all in bytes.
#pragma once

#include <bit>
#include <numeric>

#include "plan/gpu_codes.hpp"
#include "ttfuse/shape.hpp"

namespace ttfuse {

inline constexpr int kMaxStages = 32;

/// The bytes of a row of y on its way out. The padding spreads eight rows over all the banks.
constexpr int staged_pitch(int columns, int element_bytes) { return columns * element_bytes + 16; }

/// x lies in strips this wide, whose swizzle repeats every 8 rows.
inline constexpr int kStripBytes = 128;

constexpr Tile tile_of(const Tiling& t) { return {t.tokens, t.j, t.n, t.intermediates}; }

struct KronSmem {
  static constexpr int kHeaderBytes = 128;       ///< The inboxes' barriers. The stages follow.
  static constexpr int kStageHeaderBytes = 128;  ///< A stage's barriers. F follows.
  int64_t second_in_stage, stage_bytes;
  int64_t groups;  ///< Then each warpgroup has its x buffers, any codes of x, and its staged patch or its inbox.
  int64_t x_chunk_bytes, x_bytes, staged_in_group, group_bytes = 0;
  int64_t total = 0;

  constexpr KronSmem(const PackLayout& pack, int element_bytes, const Tiling& t)
      : KronSmem(pack, element_bytes, {element_bytes, element_bytes}, t) {}

  constexpr KronSmem(const PackLayout& pack, int element_bytes, OperandBytes operands, const Tiling& t)
      : second_in_stage(kStageHeaderBytes + t.m * pack.padded_k * operands.first),
        stage_bytes(second_in_stage + t.n * pack.padded_j * operands.second),
        groups(round_up(kHeaderBytes + t.stages * stage_bytes, 8 * kStripBytes)),
        x_chunk_bytes(pack.factors.first == Side::left
                          ? pack.padded_k * round_up(t.tokens * t.j * element_bytes, kStripBytes)
                          : t.tokens * t.j * round_up(pack.padded_k * element_bytes, kStripBytes)),
        x_bytes(x_chunk_bytes * (pack.padded_j / t.j)),
        staged_in_group(t.x_buffers * x_bytes) {
    if (operands.first == 1) {
      x_chunk_bytes /= element_bytes;  // The products read the codes.
      staged_in_group += x_bytes / element_bytes;
    }
    const int patch = pack.factors.first == Side::left ? t.m * staged_pitch(t.n, element_bytes)
                                                       : t.n * staged_pitch(t.m, element_bytes);
    const int staged = t.split > 1 ? t.tokens * t.m * t.n * 4 : tokens_per_pass({t.tokens, t.j, t.n}) * patch;
    group_bytes = round_up(staged_in_group + staged, 8 * kStripBytes);
    total = groups + group_bytes * (t.warps / 4);
  }
};

/// After the inbox's barrier, decode has an FP32 patch for each warp and then, in a cluster, for each block.
inline constexpr int kDecodeBarrierBytes = 16;
/// The warps' patches are made up to a power of two with zeros.
constexpr int summed_patches(int warps) { return warps <= 4 ? 4 : warps <= 8 ? 8 : 16; }
constexpr int64_t decode_smem_bytes(const Tiling& t) {
  return kDecodeBarrierBytes +
         int64_t{4} * t.tokens * t.m * t.n * (summed_patches(t.warps) + (t.split > 1 ? t.split : 0));
}

/// Merging holds two vectors of the widest bond for each entry, and each entry's offset into every core.
struct MergeSmem {
  int entries, pitch;
  int64_t total;

  static constexpr int kValues = 4096;
  static constexpr int kPackPrefixes = 8;

  /// Lanes that run along entries share no bank.
  static constexpr MergeSmem of_chain(int64_t widest_bond, int64_t cores) {
    return sized(std::clamp<int64_t>(kValues / std::max(widest_bond, cores), 1, 256), widest_bond | 1, cores);
  }
  /// Vectors are read 16 bytes at a time.
  static constexpr MergeSmem of_pack(int64_t widest_bond, int64_t cores) {
    const auto entries = std::bit_floor<uint64_t>(std::clamp<int64_t>(kValues / widest_bond, 1, kPackPrefixes));
    return sized(static_cast<int64_t>(entries), round_up(widest_bond, 4) | 4, cores);
  }

 private:
  static constexpr MergeSmem sized(int64_t entries, int64_t pitch, int64_t cores) {
    return {static_cast<int>(entries), static_cast<int>(pitch), 4 * entries * (2 * pitch + cores)};
  }
};

/// The space for merging is also where the warps' patches are added up. The merged slabs of F and S follow it.
struct ChainSmem {
  int64_t first, second, total;

  constexpr ChainSmem(const MergeSmem& merge, const Tiling& t)
      : first(round_up(std::max(merge.total, int64_t{4} * t.warps * t.tokens * t.m * t.n), kBrickBytes)),
        second(first + int64_t{4} * round_up(t.stages, 2) * t.m * t.k),
        total(second + int64_t{4} * round_up(t.stages, 2) * t.n * t.slab) {}
};

/// The inbox's barrier, each warp's partial sums for one panel of terms, the hidden values and, in a cluster, each
/// block's partial sums for every panel.
struct LowrankSmem {
  static constexpr int kPartials = 128;
  int64_t hidden_pitch;  ///< 64 bytes past a multiple of 128, so that two rows' reads share no bank.
  int64_t hidden, inbox, total;

  constexpr LowrankSmem(int64_t terms, int64_t element_bytes, const Tiling& t)
      : hidden_pitch((round_up(terms, kPanel) * element_bytes) | 64),
        hidden(kPartials + int64_t{4} * t.warps * t.tokens * kPanel),
        inbox(hidden + round_up(t.tokens, 16) * hidden_pitch),
        total(inbox + (t.split > 1 ? int64_t{4} * t.split * t.tokens * round_up(terms, kPanel) : 0)) {}
};

/// The entries of each half whose products a block that forms W stages. Each of its warps has a panel.
struct FormSmem {
  static constexpr int kMostRightEntries = kFormWarps * kPanel;
  /// Of the right half. Its whole rows adjoin in W, and longer ones are cut into whole lines.
  int columns, rows;
  int right_warps, left_warps;
  int run_bytes;  ///< The widest store that divides the right half's rows.
  int pitch, total;

  /// Plain packs have the left half first.
  constexpr FormSmem(const Factoring& f, int element_bytes)
      : columns(even_share(f.j, kMostRightEntries, 64)),
        rows(even_share(f.n, kMostRightEntries / columns, 1)),
        right_warps(ceil_div(rows * columns, kPanel)),
        left_warps(kFormWarps / right_warps),
        run_bytes(static_cast<int>(std::gcd(f.j * element_bytes, 16))),
        pitch(staged_pitch(right_warps * kPanel, element_bytes)),
        total(left_warps * kPanel * pitch) {}

 private:
  static constexpr int even_share(int64_t count, int most, int multiple) {
    return static_cast<int>(std::min(count, round_up(ceil_div(count, ceil_div(count, most)), multiple)));
  }
};

}  // namespace ttfuse
