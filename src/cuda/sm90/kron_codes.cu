#include "cuda/kron_launch.cuh"
#include "cuda/sm90/wgmma_codes.cuh"
#include "plan/gpu_code_tiles.hpp"

namespace ttfuse::cuda {
namespace {

template <class T, class Code, bool kCodesSecond, const auto& kTiles>
void launch_with_tiles(const Job& job) {
  with_tile<kTiles>(tile_of(job.plan.tiling), [&](auto index) {
    constexpr Tile kTile = kTiles[decltype(index)::value];
    launch_kron_kernel<WgmmaCodes<T, Code, kCodesSecond, kTile.tokens, kTile.j, kTile.n, kTile.depth>>(job,
                                                                                                       HostRank(job));
  });
}

}  // namespace

template <>
void launch_kron_codes<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  const bool codes_second = job.plan.compute->second.has_value();
  if (job.plan.compute->first == Format::int8) {
    if (codes_second) return launch_with_tiles<T, int8_t, true, kCodedTiles>(job);
    return launch_with_tiles<T, int8_t, false, kInt8ThenWideTiles>(job);
  }
  if (codes_second) return launch_with_tiles<T, __nv_fp8_e4m3, true, kCodedTiles>(job);
  launch_with_tiles<T, __nv_fp8_e4m3, false, kFp8ThenWideTiles>(job);
}

}  // namespace ttfuse::cuda
