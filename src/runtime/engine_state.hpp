// What an Engine holds. engine.cpp lays it out and runs it, and engine_plans.cpp plans its calls.
#pragma once

#include "plan/backend.hpp"
#include "plan/residency.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/winners.hpp"
#include "ttfuse/engine.hpp"
#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse {

struct Engine::State {
  LayerSpec spec;
  DType dtype;
  Device device;
  const Backend& backend;
  bool has_device_ranks;
  std::optional<Format> compute;
  std::optional<ScaledGemmRunner> scaled_gemm;  ///< For computing in NVFP4.
  bool has_plain_cores = false;
  std::vector<size_t> core_offsets;
  size_t bias_offset = 0;
  Residency residency;
  size_t resident_bytes = 0;
  uint64_t id = 0xcbf29ce484222325;
  /// Engines with equal names share their tuned choices.
  std::string tuning_name;
  Winners& winners = Winners::of_process();
  mutable PlanCache cache;

  State(LayerSpec layer, const Options& options);
  void lay_out(size_t limit);
  void identify();
  /// `cores` is the storage that the result points to.
  Operands operands_in(const void* resident, std::span<CoreView, kMaxCores> cores) const;
  void run(const Plan& plan, Operands operands, const void* resident, Call call) const;

  [[nodiscard]] bool groups_tokens(RankSource source) const {
    return source != RankSource::host && residency.tables.empty();
  }
  [[nodiscard]] std::span<const ResidentPack> packs_for(RankSource source) const {
    return source == RankSource::host ? residency.packs : residency.table_heads;
  }
  [[nodiscard]] Problem problem(const Call& call) const;
  [[nodiscard]] Plan finished(Plan plan, int64_t tokens) const;
  [[nodiscard]] Plan plan(const Call& call) const;
  [[nodiscard]] Plan grouped_plan(const Call& call) const;
  [[nodiscard]] Plan tuned_plan(Problem problem, size_t max_workspace_bytes) const;
  [[nodiscard]] std::vector<Plan> plans(const Call& call) const;
};

}  // namespace ttfuse
