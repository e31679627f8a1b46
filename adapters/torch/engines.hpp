// Operators keep no state of their own: a list of integers names the layer, and its engine is cached under that list.
#pragma once

#include <span>
#include <vector>

#include "ttfuse/engine.hpp"

namespace ttfuse::pytorch {

/// A LayerSpec as integers: DType, has_bias, the number of cores, (out_mode, in_mode, rank_right) of each, and then the
/// declared ranks. Saved graphs hold these lists and python/ttfuse/_resident.py reads them, so the order is fixed.
using Spec = std::vector<int64_t>;

Spec encode(const LayerSpec& layer);

enum class Packs { resident, none };

/// The engine lives as long as the process. Safe from many threads.
const Engine& engine_for(std::span<const int64_t> spec, Device device, Packs packs);

}  // namespace ttfuse::pytorch
