// The tiles that kernels are compiled for. Everything else about a layer's shape is a run-time value.
#pragma once

#include <algorithm>
#include <array>

namespace ttfuse {

/// What a thread's registers hold: `tokens` output patches `n` wide, and `j` columns of each one's intermediate.
struct Tile {
  int tokens, j, n;
  /// For decode, the bytes that it holds of each row of x. For kron, the intermediates: with 2, one is converted while
  /// the next is multiplied.
  int depth = 1;

  bool operator==(const Tile&) const = default;
};

/// CUDA's limit on a grid's y and z.
inline constexpr int kMaxGridSide = 65535;
inline constexpr int kWarpgroupThreads = 128;
/// The rows of F that a kron warpgroup and a decode block take.
inline constexpr int kKronRows = 64;
inline constexpr int kDecodeRows = 8;
inline constexpr int kLeastDecodeWarps = 4;

/// tokens x j is the width of the first wgmma. The narrow tiles are for too few tokens to fill the chip.
/// These gained most on the layers that the cost model is fitted to, for the time that each takes to compile.
inline constexpr std::array kRightFirstWgmmaTiles{
    Tile{1, 48, 80},    Tile{1, 64, 64},    Tile{1, 64, 96},    Tile{1, 64, 112},   Tile{1, 64, 128},
    Tile{1, 64, 144},   Tile{1, 80, 80},    Tile{1, 96, 64},    Tile{2, 32, 32},    Tile{2, 32, 64},
    Tile{2, 32, 96},    Tile{4, 16, 16},    Tile{4, 16, 32},    Tile{4, 16, 64},    Tile{4, 32, 48},
    Tile{1, 32, 48, 2}, Tile{1, 48, 48, 2}, Tile{1, 64, 32, 2}, Tile{1, 64, 64, 2}, Tile{1, 64, 112, 2},
    Tile{2, 32, 32, 2}, Tile{4, 16, 16, 2},
};
inline constexpr std::array kLeftFirstWgmmaTiles{
    Tile{1, 48, 80}, Tile{1, 64, 64},    Tile{1, 64, 128},   Tile{1, 64, 160},   Tile{1, 128, 32},
    Tile{2, 32, 16}, Tile{2, 32, 32},    Tile{2, 32, 64},    Tile{2, 32, 96},    Tile{4, 16, 32},
    Tile{4, 16, 48}, Tile{1, 64, 64, 2}, Tile{2, 16, 48, 2}, Tile{4, 16, 16, 2},
};
inline constexpr std::array kMmaSyncTiles{
    Tile{2, 32, 64}, Tile{1, 64, 64}, Tile{1, 64, 112}, Tile{1, 32, 128},
    Tile{2, 32, 48}, Tile{4, 16, 16}, Tile{2, 16, 48},
};
inline constexpr std::array kDecodeTiles{
    Tile{1, 16, 16, 64},  Tile{1, 16, 16, 128}, Tile{1, 32, 16, 64},  Tile{1, 32, 16, 128},
    Tile{1, 32, 32, 128}, Tile{2, 16, 16, 64},  Tile{2, 16, 16, 128}, Tile{2, 32, 16, 64},
    Tile{2, 16, 32, 128}, Tile{2, 32, 32, 128}, Tile{4, 16, 16, 128}, Tile{1, 16, 64, 128},
};
/// Device-side ranks have kernels of their own. One rank a token needs a tile of one token.
inline constexpr std::array kDeviceRankRightFirstWgmmaTiles{
    Tile{1, 48, 80}, Tile{1, 64, 64}, Tile{1, 64, 112},   Tile{1, 64, 128},   Tile{1, 96, 64},    Tile{2, 32, 32},
    Tile{4, 16, 32}, Tile{4, 32, 48}, Tile{1, 64, 64, 2}, Tile{1, 32, 64, 2}, Tile{1, 16, 32, 2}, Tile{4, 16, 16, 2},
};
inline constexpr std::array kDeviceRankLeftFirstWgmmaTiles{Tile{1, 64, 128}, Tile{2, 32, 64}, Tile{4, 16, 32}};
inline constexpr std::array kDeviceRankMmaSyncTiles{Tile{1, 64, 64}, Tile{1, 16, 32}};
inline constexpr std::array kDeviceRankDecodeTiles{
    Tile{2, 32, 16, 64},  Tile{1, 32, 32, 128}, Tile{1, 16, 16, 64},  Tile{1, 16, 16, 128},
    Tile{1, 32, 16, 128}, Tile{1, 16, 64, 128}, Tile{2, 16, 32, 128},
};
inline constexpr Tile kChainTile{4, 16, 16, 64};
inline constexpr int kChainWarps = 16;

/// The warpgroups that multiply: as many as the register file holds beside the one that copies.
constexpr int max_warpgroups(Tile tile, bool has_wgmma, int second_bytes = 2) {
  const int operands = (tile.tokens * tile.j / 8 + (tile.depth - 1) * 8) * second_bytes;
  const int registers = tile.tokens * (tile.n / 2 + tile.depth * tile.j / 2) + operands;
  if (!has_wgmma) return registers <= 80 ? 3 : 2;
  return registers <= 80 && tile.tokens < 4 && tile.depth == 1 ? 4 : registers <= 112 ? 3 : 2;
}

constexpr int max_decode_warps(Tile tile, int element_bytes) {
  const int x = tile.tokens * tile.j * tile.depth / 128;
  const int factors = tile.depth / 8 + tile.n * tile.j * element_bytes / 64;
  return x + factors + tile.tokens * (tile.j + tile.n / 2) / 2 <= (element_bytes == 2 ? 100 : 72) ? 16 : 8;
}

/// The tokens that a kron warpgroup passes through shared memory at once on their way out.
constexpr int tokens_per_pass(Tile tile) { return std::clamp(64 / tile.n, 1, tile.tokens); }

/// The lowrank and rebuild kernels work in square steps of this size.
inline constexpr int kPanel = 32;
inline constexpr int kFormWarps = 8;
inline constexpr int kMaxLowrankWarps = 16;
/// The 64-byte steps of x that a lowrank warp has in flight.
constexpr int lowrank_batch(int tokens, int element_bytes) { return (tokens == 8 ? 6 : 4) / element_bytes; }

}  // namespace ttfuse
