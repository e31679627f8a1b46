#include "cuda/kron_launch.cuh"
#include "cuda/sm90/wgmma.cuh"

namespace ttfuse::cuda {

template <>
void launch_kron_wgmma<DType::TTFUSE_DTYPE>(const Job& job) {
  launch_kron<Wgmma, Element<DType::TTFUSE_DTYPE>, kRightFirstWgmmaTiles, kLeftFirstWgmmaTiles, kDeviceRankWgmmaTiles>(
      job);
}

}  // namespace ttfuse::cuda
