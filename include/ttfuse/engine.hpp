#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ttfuse/call.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse {

/// In place of a tactic's number: the tuned plan if there is one, else the cost model's.
inline constexpr int64_t kBestTactic = -1;

struct Options {
  Device device = Device::cpu();
  /// The type of x and y. By default the cores' type, or f32 for f64 cores.
  std::optional<DType> dtype = {};
  /// A limit on cores, bias and packs together; the cores and bias are kept whatever it is.
  /// By default max(4 x cores, dense / 8, 1 MiB).
  std::optional<size_t> max_resident_bytes = {};
  /// Prepares for calls whose ranks are on the device. A GPU then keeps packs for every allowed rank, and the
  /// constructor throws, naming the bytes needed, if they pass the limit.
  bool device_ranks = false;
  int threads = 0;  ///< CPU threads that prepare a Layer. 0 takes OpenMP's setting.
  /// fp8_e4m3, int8 or nvfp4 lets a call multiply in it where that is faster, at its accuracy. Plan::compute tells.
  std::optional<Format> compute = {};
};

/// All that is known of a layer without its values.
struct LayerSpec {
  Shape shape;
  DType core_dtype = DType::f32;
  bool has_bias = false;
  std::vector<int64_t> ranks = {};  ///< Declared ranks.
};

/// Plans and runs the layers of one spec, in memory that the caller owns. This is for frameworks with allocators of
/// their own; other programs use Layer. Every method is safe from many threads.
///
/// The resident bytes start with the contiguous cores and then the bias, each at the next multiple of
/// kResidentAlignment. That part is the same on every device and in every release. The packs follow it.
class Engine {
 public:
  static constexpr size_t kResidentAlignment = 256;

  Engine(LayerSpec spec, const Options& options);

  /// Its core_dtype is how the cores are held: the type of x, or f32 where the two differ. The bias has the type of x.
  [[nodiscard]] const LayerSpec& spec() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] size_t resident_bytes() const;
  /// Engines with equal ids read each other's resident bytes.
  [[nodiscard]] uint64_t id() const;

  /// Where the cores and bias lie in `resident`.
  [[nodiscard]] Weights weights_in(const void* resident) const;
  /// Fills the packs from the cores already in `resident`, which is aligned to kWorkspaceAlignment.
  void pack(void* resident, Stream stream = nullptr, int threads = 0) const;

  /// The fastest plan, by tuning or else by the cost model, that needs no more than `max_workspace_bytes`.
  [[nodiscard]] Plan plan(int64_t tokens, int64_t rank = kFullRank, size_t max_workspace_bytes = kAnyWorkspace) const;
  /// The same for any source of ranks. With RankSource::host, it is for the full rank.
  [[nodiscard]] Plan plan(int64_t tokens, RankSource source, size_t max_workspace_bytes = kAnyWorkspace) const;
  /// The plan that Layer::run takes for this call, or `tactics(call)[tactic]`, which must fit the call's workspace.
  /// Only a tactic that has not been asked for lately allocates.
  [[nodiscard]] Plan plan(const Call& call, int64_t tactic = kBestTactic) const;
  /// Every plan, fastest first by the cost model.
  [[nodiscard]] std::vector<Plan> plans(int64_t tokens, int64_t rank = kFullRank,
                                        size_t max_workspace_bytes = kAnyWorkspace) const;
  [[nodiscard]] std::vector<Plan> plans(int64_t tokens, RankSource source,
                                        size_t max_workspace_bytes = kAnyWorkspace) const;

  /// The few plans worth timing for the call's tokens and rank. The first is the cost model's choice, and some need no
  /// workspace. Neither tuning nor the call's workspace changes the list.
  [[nodiscard]] std::vector<Plan> tactics(Call call) const;
  /// Makes plans like this one win, for calls like this one, in every engine of this device, shape and type.
  void prefer(const Call& call, const Plan& plan) const;

  /// Does not allocate or synchronise.
  void run(const Plan& plan, const void* resident, const Call& call) const;
  /// Runs on borrowed cores, read afresh on every call. For engines made with max_resident_bytes = 0.
  void run(const Plan& plan, const Weights& weights, const Call& call) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace ttfuse
