// The tiles of the 8-bit kron kernels.
#pragma once

#include "plan/gpu_tiles.hpp"

namespace ttfuse {

/// With both products in FP8 or INT8.
inline constexpr std::array kCodedTiles{Tile{1, 64, 64}, Tile{1, 64, 112}, Tile{1, 64, 128}, Tile{1, 96, 64}};
/// With the second in BF16.
inline constexpr std::array kFp8ThenWideTiles{Tile{4, 16, 16}};
inline constexpr std::array kInt8ThenWideTiles{Tile{4, 16, 16}, Tile{1, 64, 64}, Tile{1, 64, 128}, Tile{1, 96, 64}};

}  // namespace ttfuse
