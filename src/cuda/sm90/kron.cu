#include "cuda/kron_launch.cuh"
#include "cuda/sm90/wgmma.cuh"

namespace ttfuse::cuda {

template <>
void launch_kron_wgmma<DType::TTFUSE_DTYPE>(const Job& job) {
  using T = Element<DType::TTFUSE_DTYPE>;
  if (job.plan.rank_source == RankSource::host)
    return launch_kron<Wgmma, T, kRightFirstWgmmaTiles, kLeftFirstWgmmaTiles>(job, HostRank(job));
  launch_kron<Wgmma, T, kDeviceRankRightFirstWgmmaTiles, kDeviceRankLeftFirstWgmmaTiles>(job, DeviceRanks(job));
}

}  // namespace ttfuse::cuda
