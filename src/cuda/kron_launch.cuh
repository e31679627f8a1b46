// From a plan to a launch of the kron kernel for its tile.
#pragma once

#include "cuda/kron.cuh"

namespace ttfuse::cuda {

template <class T, class Ranks>
KronParams<T, Ranks> kron_params(const Job& job, const Ranks& ranks) {
  const Tiling& tiling = job.plan.tiling;
  const Factoring& f = job.plan.factors;
  const auto [first, second, elements] = placement_of(job.layout());
  const std::byte* factors = job.factors();
  OperandBytes operands{sizeof(T), sizeof(T)};
  int64_t term_bytes = second.term_stride * sizeof(T), second_in_term = second.base * sizeof(T);
  if (job.plan.compute) {
    const CodePlacement codes(job.layout(), job.plan.compute->first, job.operands.dtype);
    factors = static_cast<const std::byte*>(job.pack) + codes.terms;
    operands = codes.operands;
    term_bytes = codes.term_bytes;
    second_in_term = codes.second_in_term;
  }
  const KronSmem smem(job.layout(), sizeof(T), operands, tiling);
  const auto bytes = [](int64_t count) { return static_cast<uint32_t>(count); };
  return {.factors = reinterpret_cast<const char*>(factors),
          .used_bytes = bytes(f.terms * term_bytes),
          .input = Input(job),
          .padded_k = first.padded_columns,
          .padded_j = second.padded_columns,
          .groups = tiling.warps / 4,
          .lanes = tiling.lanes,
          .first_group = bytes(smem.groups),
          .group_bytes = bytes(smem.group_bytes),
          .x_bytes = bytes(smem.x_bytes),
          .stage_bytes = bytes(smem.stage_bytes),
          .term_bytes = bytes(term_bytes),
          .second_in_term = bytes(second_in_term),
          .second_in_stage = bytes(smem.second_in_stage),
          .padded_m = first.padded_rows,
          .padded_n = second.padded_rows,
          .terms = static_cast<int>(f.terms),
          .split_log2 = std::countr_zero<unsigned>(tiling.split),
          .stages = tiling.stages,
          .chunks = second.padded_columns / tiling.j,
          .x_buffers = bytes(tiling.x_buffers),
          .x_chunk_bytes = bytes(smem.x_chunk_bytes),
          .staged_in_group = bytes(smem.staged_in_group),
          .output = Output<T>(job),
          .ranks = ranks,
          .x_scale = job.call.quantized_x != nullptr ? job.call.quantized_x->scale : nullptr};
}

template <class Mma, class Ranks>
void launch_kron_kernel(const Job& job, const Ranks& ranks) {
  const Tiling& tiling = job.plan.tiling;
  const Factoring& f = job.plan.factors;
  const Grid grid{dim3(tiling.lanes * tiling.split, ceil_div(f.m, kKronRows), ceil_div(f.n, tiling.n)),
                  dim3(tiling.warps * 32 + kWarpgroupThreads), job.plan.smem_bytes, tiling.split};
  launch<kron_kernel<Mma, Ranks>>(grid, job.call.stream, kron_params<typename Mma::Element>(job, ranks));
}

template <template <class, int, int, int, int, bool> class Mma, class T, const auto& kTiles, bool kLeftFirst>
void launch_kron_with(const Job& job, const auto& ranks) {
  with_tile<kTiles>(tile_of(job.plan.tiling), [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    launch_kron_kernel<Mma<T, kTile.tokens, kTile.j, kTile.n, kTile.depth, kLeftFirst>>(job, ranks);
  });
}

template <template <class, int, int, int, int, bool> class Mma, class T, const auto& kRightFirstTiles,
          const auto& kLeftFirstTiles>
void launch_kron(const Job& job, const auto& ranks) {
  if constexpr (sizeof(T) == 2) {
    if (job.plan.factors.first == Side::left) return launch_kron_with<Mma, T, kLeftFirstTiles, true>(job, ranks);
  }
  launch_kron_with<Mma, T, kRightFirstTiles, false>(job, ranks);
}

}  // namespace ttfuse::cuda
