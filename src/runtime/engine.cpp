#include "ttfuse/engine.hpp"

#include "plan/residency.hpp"
#include "runtime/backends.hpp"
#include "runtime/buffer_checks.hpp"
#include "runtime/plan_cache.hpp"
#include "runtime/token_groups.hpp"
#include "tt/check.hpp"
#include "tt/integer.hpp"

namespace ttfuse {
namespace {

constexpr int64_t kMaxTokens = std::numeric_limits<int32_t>::max();

size_t default_resident_limit(const LayerSpec& spec, DType dtype) {
  const size_t cores = spec.shape.parameters() * size_of(spec.core_dtype);
  const size_t dense = spec.shape.in_features() * spec.shape.out_features() * size_of(dtype);
  return std::max({4 * cores, dense / 8, size_t{1} << 20});
}

/// FNV-1a over whole values. Unlike std::hash, it is the same in every build.
void mix(uint64_t& hash, auto... values) { ((hash = (hash ^ static_cast<uint64_t>(values)) * 0x100000001b3), ...); }

}  // namespace

struct Engine::State {
  LayerSpec spec;
  DType dtype;
  Device device;
  const Backend& backend;
  bool has_device_ranks;
  bool has_plain_cores = false;
  std::vector<size_t> core_offsets;
  size_t bias_offset = 0;
  Residency residency;
  size_t resident_bytes = 0;
  uint64_t id = 0xcbf29ce484222325;
  mutable PlanCache cache;

  State(LayerSpec layer, const Options& options)
      : spec(std::move(layer)),
        dtype(options.dtype.value_or(spec.core_dtype == DType::f64 ? DType::f32 : spec.core_dtype)),
        device(options.device),
        backend(backend_of(device)),
        has_device_ranks(options.device_ranks) {
    require(dtype != DType::f64, "x has dtype float64, expected float32, float16 or bfloat16");
    require(std::ranges::all_of(spec.ranks, [](int64_t rank) { return rank >= 1; }),
            "the declared ranks are {}, expected each to be at least 1", spec.ranks);
    // Rounding cores to another narrow type could overflow it, before packing has balanced their scales.
    if (spec.core_dtype != dtype) spec.core_dtype = DType::f32;
    has_plain_cores = spec.core_dtype == dtype && options.max_resident_bytes != 0;
    lay_out(options.max_resident_bytes.value_or(default_resident_limit(spec, dtype)));
    identify();
  }

  void lay_out(size_t limit) {
    const auto append = [&](size_t bytes) {
      const size_t offset = round_up(resident_bytes, kResidentAlignment);
      resident_bytes = offset + bytes;
      return offset;
    };
    for (const CoreShape& core : spec.shape.cores())
      core_offsets.push_back(append(core.elements() * size_of(spec.core_dtype)));
    if (spec.has_bias) bias_offset = append(spec.shape.out_features() * size_of(dtype));
    residency = choose_residency(backend.cost_model(), {spec.shape, dtype, 1, 1, has_plain_cores},
                                 {spec.ranks, resident_bytes, limit, has_device_ranks});
    for (const auto& [pack, offset] : residency.packs) resident_bytes = offset + pack.bytes;
  }

  void identify() {
    mix(id, backend.cost_model().format_id(), device.kind, dtype, spec.core_dtype, spec.has_bias, has_plain_cores,
        has_device_ranks);
    for (const CoreShape& core : spec.shape.cores()) mix(id, core.out_mode, core.in_mode, core.rank_right);
    for (const auto& [pack, offset] : residency.packs) {
      mix(id, offset, pack.format, pack.factors.cut, pack.factors.first, pack.rank, pack.padded_m, pack.padded_k,
          pack.padded_j, pack.padded_n);
    }
  }

  [[nodiscard]] Problem problem(int64_t tokens, int64_t rank, RankSource source) const {
    require(tokens >= 0 && tokens <= kMaxTokens, "there are {} tokens, expected 0 to {}", tokens, kMaxTokens);
    if (source != RankSource::host) {
      require(has_device_ranks, "the ranks are on the device, but the layer was not prepared with device_ranks");
      rank = spec.ranks.empty() ? kFullRank : std::ranges::max(spec.ranks);
    }
    return {spec.shape,      dtype, spec.shape.active_rank(rank, spec.ranks), std::max<int64_t>(tokens, 1),
            has_plain_cores, source};
  }

  [[nodiscard]] bool groups_tokens(RankSource source) const {
    return source != RankSource::host && residency.tables.empty();
  }

  [[nodiscard]] std::span<const ResidentPack> packs_for(RankSource source) const {
    return source == RankSource::host ? residency.packs : residency.table_heads;
  }

  [[nodiscard]] Plan finished(Plan plan, int64_t tokens) const {
    plan.tokens = tokens;
    plan.resident_bytes = resident_bytes;
    plan.layer_id = id;
    if (tokens == 0) {
      plan.flops = plan.predicted_us = 0;
      plan.workspace_bytes = 0;
    }
    return plan;
  }

  [[nodiscard]] Plan plan(int64_t tokens, int64_t rank, RankSource source, size_t max_workspace_bytes) const {
    const Problem wanted = problem(tokens, rank, source);
    if (groups_tokens(source)) {
      Plan highest = plan(tokens, wanted.rank, RankSource::host, 0);
      const size_t bytes = source == RankSource::per_token ? gathering_bytes(spec.shape, dtype, tokens) : 0;
      highest.rank_source = source;
      highest.workspace_bytes = bytes <= max_workspace_bytes ? bytes : 0;
      return highest;
    }
    return cache.get({tokens, wanted.rank, source, max_workspace_bytes}, [&] {
      return finished(best_plan(backend.cost_model(), wanted, packs_for(source), max_workspace_bytes), tokens);
    });
  }

  [[nodiscard]] std::vector<Plan> plans(int64_t tokens, int64_t rank, RankSource source,
                                        size_t max_workspace_bytes) const {
    if (groups_tokens(source)) return {plan(tokens, rank, source, max_workspace_bytes)};
    std::vector<Plan> found;
    for_each_plan(backend.cost_model(), problem(tokens, rank, source), packs_for(source), max_workspace_bytes,
                  [&](const Plan& plan) { found.push_back(finished(plan, tokens)); });
    std::ranges::stable_sort(found, {}, &Plan::predicted_us);
    return found;
  }

  /// `cores` is the storage that the result points to.
  Operands operands_in(const void* resident, std::span<CoreView, kMaxCores> cores) const {
    const auto* base = static_cast<const std::byte*>(resident);
    for (size_t k = 0; k < core_offsets.size(); ++k)
      cores[k] = CoreView::contiguous(base + core_offsets[k], spec.shape.cores()[k]);
    return {cores.first(core_offsets.size()), spec.core_dtype, dtype, spec.has_bias ? base + bias_offset : nullptr};
  }

  void run(const Plan& plan, Operands operands, const void* resident, Call call) const {
    require(plan.layer_id == id, "the plan was made for another layer");
    require(plan.rank_source == call.rank_source, "the call and the plan take their ranks from different places");
    const int64_t rank = problem(call.tokens, call.rank, call.rank_source).rank;
    require(plan.tokens == call.tokens && plan.rank == rank,
            "the call has {} tokens at rank {}, but the plan is for {} at rank {}", call.tokens, rank, plan.tokens,
            plan.rank);
    if (call.tokens == 0) return;
    if (call.x_stride == 0) call.x_stride = spec.shape.in_features();
    check_buffers(spec.shape, dtype, plan, call);
    call.workspace_bytes = plan.workspace_bytes;

    if (groups_tokens(call.rank_source)) {
      const auto run_group = [&](const Call& group) {
        run(this->plan(group.tokens, group.rank, RankSource::host, 0), operands, resident, group);
      };
      return run_token_groups(spec, dtype, call, std::ref(run_group));
    }
    if (call.rank_source != RankSource::host) {
      const auto head = std::ranges::find(residency.table_heads, plan.pack_offset, &ResidentPack::offset);
      operands.rank_table = &residency.tables.at(head - residency.table_heads.begin());
      return backend.run(plan, operands, resident, call);
    }
    const void* pack = call.workspace;
    if (plan.pack_offset) {
      pack = static_cast<const std::byte*>(resident) + *plan.pack_offset;
    } else if (plan.pack) {
      backend.pack(operands, *plan.pack, call.workspace, call.stream, call.threads);
    }
    call.workspace = static_cast<std::byte*>(call.workspace) + scratch_offset(plan);
    call.workspace_bytes -= scratch_offset(plan);
    backend.run(plan, operands, pack, call);
  }
};

Engine::Engine(LayerSpec spec, const Options& options) : state_(std::make_shared<State>(std::move(spec), options)) {}

const LayerSpec& Engine::spec() const { return state_->spec; }
DType Engine::dtype() const { return state_->dtype; }
Device Engine::device() const { return state_->device; }
size_t Engine::resident_bytes() const { return state_->resident_bytes; }
uint64_t Engine::id() const { return state_->id; }

Weights Engine::weights_in(const void* resident) const {
  std::array<CoreView, kMaxCores> cores;
  const Operands operands = state_->operands_in(resident, cores);
  return {{operands.cores.begin(), operands.cores.end()}, operands.core_dtype, operands.bias, spec().ranks, device()};
}

void Engine::pack(void* resident, Stream stream, int threads) const {
  check_buffer("the resident memory", resident, kWorkspaceAlignment);
  std::array<CoreView, kMaxCores> cores;
  const Operands operands = state_->operands_in(resident, cores);
  for (const auto& [layout, offset] : state_->residency.packs) {
    state_->backend.pack(operands, layout, static_cast<std::byte*>(resident) + offset, stream, threads);
  }
}

Plan Engine::plan(int64_t tokens, int64_t rank, size_t max_workspace_bytes) const {
  return state_->plan(tokens, rank, RankSource::host, max_workspace_bytes);
}

Plan Engine::plan(int64_t tokens, RankSource source, size_t max_workspace_bytes) const {
  return state_->plan(tokens, kFullRank, source, max_workspace_bytes);
}

Plan Engine::plan(const Call& call) const {
  return state_->plan(call.tokens, call.rank, call.rank_source, call.workspace_bytes);
}

std::vector<Plan> Engine::plans(int64_t tokens, int64_t rank, size_t max_workspace_bytes) const {
  return state_->plans(tokens, rank, RankSource::host, max_workspace_bytes);
}

std::vector<Plan> Engine::plans(int64_t tokens, RankSource source, size_t max_workspace_bytes) const {
  return state_->plans(tokens, kFullRank, source, max_workspace_bytes);
}

void Engine::run(const Plan& plan, const void* resident, const Call& call) const {
  check_buffer("the resident memory", resident, kWorkspaceAlignment);
  std::array<CoreView, kMaxCores> cores;
  state_->run(plan, state_->operands_in(resident, cores), resident, call);
}

void Engine::run(const Plan& plan, const Weights& weights, const Call& call) const {
  require(state_->residency.packs.empty() && !state_->has_plain_cores,
          "borrowed cores were given to an engine that keeps its own, expected one with max_resident_bytes = 0");
  require(std::ranges::equal(weights.cores, spec().shape.cores(), {}, &CoreView::shape),
          "the cores do not have the shapes that the engine was made for");
  if (weights.dtype != dtype() || weights.device != device()) {
    fail(ErrorKind::invalid_argument, "the cores are {} on {}, expected {} on {}", to_string(weights.dtype),
         to_string(weights.device), to_string(dtype()), to_string(device()));
  }
  state_->run(plan, {weights.cores, weights.dtype, dtype(), weights.bias}, nullptr, call);
}

}  // namespace ttfuse
