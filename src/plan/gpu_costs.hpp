// The plans of each GPU tactic, with their predicted times.
#pragma once

#include <bit>
#include <cmath>
#include <span>
#include <utility>

#include "plan/cost_model.hpp"
#include "plan/gpu_calibration.hpp"
#include "plan/gpu_smem.hpp"
#include "plan/gpu_traits.hpp"

namespace ttfuse {

constexpr double real(int64_t count) { return static_cast<double>(count); }

/// How much slower rows of this length move than ones that are a multiple of 16 bytes.
inline double slowdown_of_rows(const GpuCalibration& fit, int64_t bytes) {
  return 1 + fit.unaligned_penalty * (4 - std::countr_zero(static_cast<uint64_t>(bytes) | 16U));
}

/// One cut of one problem on one GPU.
struct GpuCase {
  const GpuTraits& gpu;
  const GpuCalibration& fit;
  const Problem& problem;
  const Factoring& factors;
  std::optional<Compute> compute = {};

  [[nodiscard]] int element_bytes() const { return static_cast<int>(size_of(problem.dtype)); }
  [[nodiscard]] OperandBytes operand_bytes() const {
    return {compute ? 1 : element_bytes(), compute && compute->second ? 1 : element_bytes()};
  }
  [[nodiscard]] bool uses_wgmma() const { return gpu.has_wgmma && problem.dtype != DType::f32; }
  [[nodiscard]] bool has_device_ranks() const { return problem.rank_source != RankSource::host; }
  /// The tokens of a tile share their rank.
  [[nodiscard]] bool allows(Tile tile) const {
    return tile.tokens == 1 || problem.rank_source != RankSource::per_token;
  }
  /// A cluster sums once a launch, so all the tokens of a block must share a rank.
  [[nodiscard]] int most_split(int block_tokens) const {
    return block_tokens == 1 || problem.rank_source != RankSource::per_token ? kMaxSplit : 1;
  }
  [[nodiscard]] double us(double cycles) const { return cycles / gpu.clock_mhz; }
  [[nodiscard]] bool fits(int64_t smem_bytes) const { return smem_bytes <= static_cast<int64_t>(gpu.smem_bytes); }

  /// The time that x and y take through device memory.
  [[nodiscard]] double activations_us() const {
    const int64_t features = problem.shape.in_features() + problem.shape.out_features();
    return static_cast<double>(problem.tokens * features * element_bytes()) / gpu.memory_bytes_per_us;
  }

  /// The bytes a cycle that each of `busy_sms` gets from L2.
  [[nodiscard]] double l2_share(int64_t busy_sms) const {
    return std::min(fit.sm_bytes_per_cycle, fit.l2_bytes_per_cycle / static_cast<double>(busy_sms));
  }

  [[nodiscard]] double misalignment(int64_t columns) const { return slowdown_of_rows(fit, columns * element_bytes()); }
  [[nodiscard]] double x_misalignment() const {
    return misalignment(factors.first == Side::left ? factors.j : factors.k);
  }

  [[nodiscard]] std::span<const CoreShape> cores_of(Side side) const {
    const std::span cores(problem.shape.cores());
    return side == Side::left ? cores.first(factors.cut) : cores.subspan(factors.cut);
  }
  /// The multiply-adds that merge one entry of the given half, for all terms.
  [[nodiscard]] double merge_work(Side side) const;

  [[nodiscard]] Plan plan(Tactic tactic, const Tiling& tiling, double predicted_us, int64_t smem_bytes) const {
    return {.tactic = tactic,
            .tokens = problem.tokens,
            .rank = problem.rank,
            .factors = factors,
            .tiling = tiling,
            .compute = compute,
            .flops = 2 * static_cast<double>(problem.tokens) * factors.multiply_adds(),
            .predicted_us = predicted_us,
            .smem_bytes = static_cast<size_t>(smem_bytes)};
  }
};

/// Like max, but two limits that are close each cost something, as their overlap is never perfect.
inline double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

/// The tiles that the case has kron kernels for.
std::span<const Tile> kron_tiles(const GpuCase& c);
void for_each_kron_plan(const GpuCase& c, const PackLayout& pack, const Visitor<Plan>& visit);
void for_each_decode_plan(const GpuCase& c, const PackLayout& pack, const Visitor<Plan>& visit);
void for_each_chain_plan(const GpuCase& c, const Visitor<Plan>& visit);
void for_each_lowrank_plan(const GpuCase& c, const Visitor<Plan>& visit);
/// These need the library GEMM. The first is tokens x inputs, times inputs x outputs.
double gemm_us(const GpuTraits& gpu, const GpuCalibration& fit, DType dtype, int64_t tokens, int64_t inputs,
               int64_t outputs);
void for_each_rebuild_plan(const GpuCase& c, const Visitor<Plan>& visit);
Plan two_gemms_plan(const GpuCase& c);
void for_each_one_gemm_plan(const GpuCase& c, const Visitor<Plan>& visit);

}  // namespace ttfuse
