#include "cuda/kron_launch.cuh"
#include "cuda/sm80/mma_sync.cuh"

namespace ttfuse::cuda {

template <>
void launch_kron_mma_sync<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  if (job.plan.rank_source == RankSource::host)
    return launch_kron<MmaSync, T, kMmaSyncTiles, kMmaSyncTiles>(job, HostRank(job));
  launch_kron<MmaSync, T, kDeviceRankMmaSyncTiles, kDeviceRankMmaSyncTiles>(job, DeviceRanks(job));
}

}  // namespace ttfuse::cuda
