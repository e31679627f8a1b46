#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <atomic>
#include <bit>
#include <utility>

#include "cuda/kernels.hpp"
#include "cuda/status.hpp"

namespace ttfuse::cuda {

template <DType kType>
using Element =
    std::conditional_t<kType == DType::f32, float, std::conditional_t<kType == DType::f16, __half, __nv_bfloat16>>;

/// Calls `visit` with a value of the device type that stands for `dtype`.
template <class Visit>
void with_element(DType dtype, Visit visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f16) return visit(__half{});
  visit(__nv_bfloat16{});
}

/// Calls `visit` with the index in `kTable` of `tile`, as a std::integral_constant.
template <const auto& kTable, class Visit>
void with_tile(Tile tile, Visit visit) {
  const bool found = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return ((kTable[kIndex] == tile && (visit(std::integral_constant<size_t, kIndex>{}), true)) || ...);
  }(std::make_index_sequence<kTable.size()>{});
  if (!found) check(cudaErrorInvalidDeviceFunction, "find a kernel for the plan's tile");
}

/// The largest power of two, up to 16, that divides every address and byte count.
template <class... Values>
int common_alignment(Values... values) {
  return 1 << std::countr_zero((uint64_t(values) | ... | 16));
}

/// For a kernel whose tiles of tokens lie along the grid's y or z: calls `visit` with as many tokens as that can hold.
template <class Visit>
void for_each_grid(const Job& job, Visit visit) {
  const int64_t most_tokens = int64_t{kMaxGridSide} * job.plan.tiling.tokens;
  for (int64_t begin = 0; begin < job.call.tokens; begin += most_tokens) {
    const Call rows = rows_of(job.call, begin, std::min(most_tokens, job.call.tokens - begin),
                              size_of(job.operands.dtype), job.out_features());
    visit(Job{job.plan, job.operands, job.pack, rows});
  }
}

struct Grid {
  dim3 blocks, threads;
  size_t smem_bytes = 0;
  int cluster = 1;
};

template <auto kKernel, class Params>
void launch(const Grid& grid, Stream stream, const Params& params) {
  static std::atomic<uint64_t> devices_with_limit_raised{0};
  int device = 0;
  check(cudaGetDevice(&device), "name the current device");
  const uint64_t bit = device < 64 ? uint64_t{1} << device : 0;
  if (grid.smem_bytes > 32 * 1024 && (devices_with_limit_raised & bit) == 0) {
    int most = 0;
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
          "read the shared memory size");
    cudaFuncAttributes kernel{};
    check(cudaFuncGetAttributes(&kernel, kKernel), "load a kernel");
    most -= static_cast<int>(kernel.sharedSizeBytes);
    check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "grant shared memory");
    devices_with_limit_raised |= bit;
  }
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  const cudaLaunchConfig_t config{grid.blocks,     grid.threads,
                                  grid.smem_bytes, static_cast<cudaStream_t>(stream),
                                  &cluster,        grid.cluster > 1 ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kKernel, params), "launch a kernel");
}

}  // namespace ttfuse::cuda
