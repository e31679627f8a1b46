#include "engines.hpp"

#include <map>
#include <mutex>
#include <tuple>

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

constexpr int64_t kHeaderSize = 3;
constexpr int64_t kCoreSize = 3;

LayerSpec decode(std::span<const int64_t> spec) {
  require(std::ssize(spec) >= kHeaderSize && spec[0] >= 0 && spec[0] <= static_cast<int64_t>(DType::f64) &&
              spec[2] >= 0 && spec[2] <= (std::ssize(spec) - kHeaderSize) / kCoreSize,
          "spec is {}, expected the integers of a frozen layer", spec);
  std::vector<CoreShape> cores;
  auto rest = spec.subspan(kHeaderSize);
  for (; std::ssize(cores) < spec[2]; rest = rest.subspan(kCoreSize)) {
    cores.push_back({cores.empty() ? 1 : cores.back().rank_right, rest[0], rest[1], rest[2]});
  }
  return {Shape(std::move(cores)), static_cast<DType>(spec[0]), spec[1] != 0, {rest.begin(), rest.end()}};
}

/// Compares any ranges, so that a look-up does not copy its key.
struct SpecOrder {
  using is_transparent = void;
  bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
    return std::ranges::lexicographical_compare(a, b);
  }
};

}  // namespace

Spec encode(const LayerSpec& layer) {
  const auto& cores = layer.shape.cores();
  Spec spec;
  spec.reserve(kHeaderSize + kCoreSize * cores.size() + layer.ranks.size());
  spec.insert(spec.end(), {static_cast<int64_t>(layer.core_dtype), layer.has_bias ? 1 : 0, std::ssize(cores)});
  for (const CoreShape& core : cores) spec.insert(spec.end(), {core.out_mode, core.in_mode, core.rank_right});
  spec.insert(spec.end(), layer.ranks.begin(), layer.ranks.end());
  return spec;
}

const Engine& engine_for(std::span<const int64_t> spec, Device device, Packs packs) {
  static std::mutex mutex;
  static std::map<std::tuple<Device::Kind, int, Packs>, std::map<Spec, Engine, SpecOrder>> cache;
  const std::lock_guard lock(mutex);
  auto& engines = cache[{device.kind, device.index, packs}];
  if (const auto found = engines.find(spec); found != engines.end()) return found->second;

  Options options{.device = device};
  if (packs == Packs::none) options.max_resident_bytes = 0;
  return engines.try_emplace(Spec(spec.begin(), spec.end()), decode(spec), options).first->second;
}

}  // namespace ttfuse::pytorch
