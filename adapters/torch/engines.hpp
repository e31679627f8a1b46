// Operators keep no state of their own: a list of integers names the layer, and its engine is cached under that list.
#pragma once

#include <span>
#include <vector>

#include "ops/operators/tt_linear.hpp"
#include "ttfuse/backward.hpp"

namespace ttfuse::pytorch {

/// The arguments of freeze().
struct Settings {
  bool device_ranks = false;
  std::optional<int64_t> max_resident_bytes = {};
  std::optional<int64_t> max_workspace_bytes = {};
  std::optional<int64_t> compute = {};  ///< A Format's number.

  bool operator==(const Settings&) const = default;
};

/// A layer as integers: DType, flags (1 for a bias, 2 for settings, 4 x (1 + Format) to compute in one), the number of
/// cores, (out_mode, in_mode, rank_right) of each, the three Settings if any is set (-1 for no limit), and then the
/// declared ranks. Saved graphs hold these lists and python/ttfuse/_operators.py reads them, so the order is fixed.
using Spec = std::vector<int64_t>;

Spec encode(const LayerSpec& layer, const Settings& settings = {});

enum class Packs {
  resident,   ///< Those of a frozen layer.
  none,       ///< The cores are borrowed.
  temporary,  ///< Every allowed rank's, for one call with device-side ranks.
};

/// What a layer's caller calls a tensor of ranks.
inline constexpr std::string_view kRanksName = "active_rank";

struct Runner {
  ops::TTLayer layer;
  Packs packs;
  size_t max_workspace_bytes;

  [[nodiscard]] const Engine& engine() const { return layer.engine(); }
};

/// It lives as long as the process. Safe from many threads.
const Runner& runner_for(std::span<const int64_t> spec, Device device, Packs packs);
/// Likewise.
const Backward& backward_for(const LayerSpec& layer, Device device);

}  // namespace ttfuse::pytorch
