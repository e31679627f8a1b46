#include "cuda/kron_launch.cuh"
#include "cuda/sm80/mma_sync.cuh"

namespace ttfuse::cuda {

template <>
void launch_kron_mma_sync<DType::TTFUSE_DTYPE>(const Job& job) {
  launch_kron<MmaSync, Element<DType::TTFUSE_DTYPE>, kMmaSyncTiles, kMmaSyncTiles, kDeviceRankMmaSyncTiles>(job);
}

}  // namespace ttfuse::cuda
