#include "engines.hpp"

#include <map>
#include <mutex>
#include <tuple>

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

constexpr int64_t kHeaderSize = 3;
constexpr int64_t kCoreSize = 3;
constexpr int64_t kSettingsSize = 3;
constexpr int64_t kHasBias = 1;
constexpr int64_t kHasSettings = 2;
constexpr int64_t kComputeStep = 4;
/// All that a GPU kernel's table of ranks can address.
constexpr size_t kMaxTemporaryBytes = size_t{1} << 30;

Runner decode(std::span<const int64_t> spec, Device device, Packs packs) {
  const bool has_settings = std::ssize(spec) >= kHeaderSize && (spec[1] & kHasSettings) != 0;
  const int64_t room = std::ssize(spec) - kHeaderSize - (has_settings ? kSettingsSize : 0);
  require(room >= 0 && spec[0] >= 0 && spec[0] <= static_cast<int64_t>(DType::f64) && spec[2] >= 0 &&
              spec[2] <= room / kCoreSize,
          "spec is {}, expected the integers of a frozen layer", spec);
  std::vector<CoreShape> cores;
  auto rest = spec.subspan(kHeaderSize);
  for (; std::ssize(cores) < spec[2]; rest = rest.subspan(kCoreSize)) {
    cores.push_back({cores.empty() ? 1 : cores.back().rank_right, rest[0], rest[1], rest[2]});
  }
  Options options{.device = device};
  if (spec[1] >= kComputeStep) options.compute = kFormats.at(spec[1] / kComputeStep - 1);
  size_t max_workspace_bytes = kAnyWorkspace;
  if (has_settings) {
    options.device_ranks = rest[0] != 0;
    if (rest[1] >= 0) options.max_resident_bytes = rest[1];
    if (rest[2] >= 0) max_workspace_bytes = rest[2];
    rest = rest.subspan(kSettingsSize);
  }
  if (packs != Packs::resident) {
    options.device_ranks = packs == Packs::temporary;
    options.max_resident_bytes = packs == Packs::temporary ? kMaxTemporaryBytes : 0;
  }
  LayerSpec layer{
      Shape(std::move(cores)), static_cast<DType>(spec[0]), (spec[1] & kHasBias) != 0, {rest.begin(), rest.end()}};
  Runner runner{{std::move(layer), kRanksName}, packs, max_workspace_bytes};
  runner.layer.bind(options);
  return runner;
}

int64_t encode_limit(std::string_view name, std::optional<int64_t> bytes) {
  require(bytes.value_or(0) >= 0, "{} is {}, expected None or at least 0", name, bytes.value_or(0));
  return bytes.value_or(-1);
}

/// Compares any ranges, so that a look-up does not copy its key.
struct SpecOrder {
  using is_transparent = void;
  bool operator()(std::span<const int64_t> a, std::span<const int64_t> b) const {
    return std::ranges::lexicographical_compare(a, b);
  }
};

/// What `make` gave when it was first asked for these. Each caller has a cache of its own.
template <class Make>
const auto& cached(std::span<const int64_t> spec, Device device, Packs packs, Make make) {
  static std::mutex mutex;
  static std::map<std::tuple<Device::Kind, int, Packs>, std::map<Spec, decltype(make()), SpecOrder>> cache;
  const std::lock_guard lock(mutex);
  auto& made = cache[{device.kind, device.index, packs}];
  if (const auto found = made.find(spec); found != made.end()) return found->second;
  return made.try_emplace(Spec(spec.begin(), spec.end()), make()).first->second;
}

}  // namespace

Spec encode(const LayerSpec& layer, const Settings& settings) {
  const auto& cores = layer.shape.cores();
  const bool has_settings = settings != Settings{};
  const int64_t flags = (layer.has_bias ? kHasBias : 0) | (has_settings ? kHasSettings : 0) |
                        kComputeStep * (1 + settings.compute.value_or(-1));
  Spec spec;
  spec.reserve(kHeaderSize + kCoreSize * cores.size() + kSettingsSize + layer.ranks.size());
  spec.insert(spec.end(), {static_cast<int64_t>(layer.core_dtype), flags, std::ssize(cores)});
  for (const CoreShape& core : cores) spec.insert(spec.end(), {core.out_mode, core.in_mode, core.rank_right});
  if (has_settings) {
    spec.insert(spec.end(),
                {settings.device_ranks ? 1 : 0, encode_limit("max_resident_bytes", settings.max_resident_bytes),
                 encode_limit("max_workspace_bytes", settings.max_workspace_bytes)});
  }
  spec.insert(spec.end(), layer.ranks.begin(), layer.ranks.end());
  return spec;
}

const Runner& runner_for(std::span<const int64_t> spec, Device device, Packs packs) {
  return cached(spec, device, packs, [&] { return decode(spec, device, packs); });
}

const Backward& backward_for(const LayerSpec& layer, Device device) {
  return cached(encode(layer), device, Packs::none, [&] { return Backward(layer, device); });
}

}  // namespace ttfuse::pytorch
