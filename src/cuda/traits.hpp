#pragma once

#include "plan/gpu_traits.hpp"

namespace ttfuse::cuda {

/// Such as 90.
int capability_of(int device);

/// What the planner needs of a device, which is current. Throws if this build has no kernels for it.
///
/// Two environment variables let one chip test another's path: TTFUSE_MMA_SYNC=1 turns off wgmma and clusters, and
/// TTFUSE_SMEM_BYTES lowers the shared memory of a block.
GpuTraits read_traits(int device);

}  // namespace ttfuse::cuda
