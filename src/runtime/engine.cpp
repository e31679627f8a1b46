#include "runtime/backends.hpp"
#include "runtime/buffer_checks.hpp"
#include "runtime/engine_state.hpp"
#include "runtime/quantized_input.hpp"
#include "runtime/token_groups.hpp"
#include "tt/check.hpp"
#include "tt/integer.hpp"

namespace ttfuse {
namespace {

size_t default_resident_limit(const LayerSpec& spec, DType dtype) {
  const size_t cores = spec.shape.parameters() * size_of(spec.core_dtype);
  const size_t dense = spec.shape.in_features() * spec.shape.out_features() * size_of(dtype);
  return std::max({4 * cores, dense / 8, size_t{1} << 20});
}

/// FNV-1a over whole values. Unlike std::hash, it is the same in every build.
void mix(uint64_t& hash, auto... values) { ((hash = (hash ^ static_cast<uint64_t>(values)) * 0x100000001b3), ...); }

}  // namespace

Engine::State::State(LayerSpec layer, const Options& options)
    : spec(std::move(layer)),
      dtype(options.dtype.value_or(spec.core_dtype == DType::f64 ? DType::f32 : spec.core_dtype)),
      device(options.device),
      backend(backend_of(device)),
      has_device_ranks(options.device_ranks),
      compute(options.compute) {
  require(dtype != DType::f64, "x has dtype float64, expected float32, float16 or bfloat16");
  require(std::ranges::all_of(spec.ranks, [](int64_t rank) { return rank >= 1; }),
          "the declared ranks are {}, expected each to be at least 1", spec.ranks);
  if (compute) {
    require(compute != Format::fp8_e5m2, "compute is {}, expected fp8-e4m3, int8 or nvfp4", to_string(*compute));
    if (compute == Format::nvfp4) scaled_gemm.emplace(device, dtype);
  }
  // Rounding cores to another narrow type could overflow it, before packing has balanced their scales.
  if (spec.core_dtype != dtype) spec.core_dtype = DType::f32;
  has_plain_cores = spec.core_dtype == dtype && options.max_resident_bytes != 0;
  lay_out(options.max_resident_bytes.value_or(default_resident_limit(spec, dtype)));
  identify();
}

void Engine::State::lay_out(size_t limit) {
  const auto append = [&](size_t bytes) {
    const size_t offset = round_up(resident_bytes, kResidentAlignment);
    resident_bytes = offset + bytes;
    return offset;
  };
  for (const CoreShape& core : spec.shape.cores())
    core_offsets.push_back(append(core.elements() * size_of(spec.core_dtype)));
  if (spec.has_bias) bias_offset = append(spec.shape.out_features() * size_of(dtype));
  Problem layer{spec.shape, dtype, 1, 1, has_plain_cores};
  layer.compute = compute;
  residency = choose_residency(backend.cost_model(), layer, {spec.ranks, resident_bytes, limit, has_device_ranks});
  for (const auto& [pack, offset] : residency.packs) resident_bytes = offset + pack.bytes;
}

void Engine::State::identify() {
  mix(id, backend.cost_model().format_id(), device.kind, dtype, spec.core_dtype, spec.has_bias, has_plain_cores,
      has_device_ranks);
  for (const CoreShape& core : spec.shape.cores()) mix(id, core.out_mode, core.in_mode, core.rank_right);
  for (const auto& [pack, offset] : residency.packs) {
    mix(id, offset, pack.format, pack.factors.cut, pack.factors.first, pack.rank, pack.padded_m, pack.padded_k,
        pack.padded_j, pack.padded_n);
    if (pack.codes) mix(id, *pack.codes);
  }
  tuning_name = fmt::format("{} | {} | {} | {}", backend.name(), to_string(spec.shape), to_string(dtype),
                            residency.packs.empty() ? "no packs" : "packs");
  if (compute) {
    mix(id, *compute);
    tuning_name += fmt::format(" | {}", to_string(*compute));
  }
}

Operands Engine::State::operands_in(const void* resident, std::span<CoreView, kMaxCores> cores) const {
  const auto* base = static_cast<const std::byte*>(resident);
  for (size_t k = 0; k < core_offsets.size(); ++k)
    cores[k] = CoreView::contiguous(base + core_offsets[k], spec.shape.cores()[k]);
  return {cores.first(core_offsets.size()), spec.core_dtype, dtype, spec.has_bias ? base + bias_offset : nullptr};
}

void Engine::State::run(const Plan& plan, Operands operands, const void* resident, Call call) const {
  require(plan.layer_id == id, "the plan was made for another layer");
  require(plan.rank_source == call.rank_source, "the call and the plan take their ranks from different places");
  const int64_t rank = problem(call).rank;
  require(plan.tokens == call.tokens && plan.rank == rank,
          "the call has {} tokens at rank {}, but the plan is for {} at rank {}", call.tokens, rank, plan.tokens,
          plan.rank);
  if (call.tokens == 0) return;
  require(plan.decoded_bytes == decoded_bytes(plan, call, dtype),
          "the call and the plan differ in whether and how x is quantised");
  if (call.quantized_x != nullptr) call = with_x_in_place(call, plan, dtype, device);
  if (call.x_stride == 0) call.x_stride = spec.shape.in_features();
  check_buffers(spec.shape, dtype, plan, call);
  call.workspace_bytes = plan.workspace_bytes - plan.decoded_bytes;

  if (groups_tokens(call.rank_source)) {
    const auto run_group = [&](const Call& group) {
      run(this->plan({.tokens = group.tokens, .rank = group.rank}), operands, resident, group);
    };
    return run_token_groups(spec, dtype, call, std::ref(run_group));
  }
  if (call.rank_source != RankSource::host) {
    const auto head = std::ranges::find(residency.table_heads, plan.pack_offset, &ResidentPack::offset);
    operands.rank_table = &residency.tables.at(head - residency.table_heads.begin());
    return backend.run(plan, operands, resident, call);
  }
  if (scaled_gemm) operands.scaled_gemm = &*scaled_gemm;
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

void Engine::run(const Plan& plan, const void* resident, const Call& call) const {
  check_buffer("the resident memory", resident, kWorkspaceAlignment);
  std::array<CoreView, kMaxCores> cores;
  state_->run(plan, state_->operands_in(resident, cores), resident, call);
}

void Engine::run(const Plan& plan, const Weights& weights, const Call& call) const {
  require(state_->residency.packs.empty() && !state_->has_plain_cores,
          "borrowed cores were given to an engine that keeps its own, expected one with max_resident_bytes = 0");
  check_weights(weights, spec().shape, dtype(), device());
  state_->run(plan, {weights.cores, weights.dtype, dtype(), weights.bias}, nullptr, call);
}

}  // namespace ttfuse
