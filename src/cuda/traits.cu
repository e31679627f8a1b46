#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "cuda/launch.cuh"
#include "cuda/traits.hpp"
#include "ttfuse/error.hpp"

namespace ttfuse::cuda {
namespace {

/// Stands in for a kernel that fills an SM.
__global__ void probe_kernel() {}

std::optional<size_t> number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return {};
  size_t value = 0;
  const char* end = text + std::strlen(text);
  if (const auto [stop, error] = std::from_chars(text, end, value); error != std::errc{} || stop != end) {
    throw Error(ErrorKind::invalid_argument, std::string(name) + " is '" + text + "', expected a whole number");
  }
  return value;
}

int sms_in_clusters(int size, int smem_bytes) {
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(size), 1, 1};
  const cudaLaunchConfig_t config{dim3(size), dim3(32), static_cast<size_t>(smem_bytes), nullptr, &cluster, 1};
  int clusters = 0;
  check(cudaOccupancyMaxActiveClusters(&clusters, probe_kernel, &config), "count the clusters that fit");
  return clusters * size;
}

int attribute_of(int device, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "read the GPU's properties");
  return value;
}

}  // namespace

int capability_of(int device) {
  return 10 * attribute_of(device, cudaDevAttrComputeCapabilityMajor) +
         attribute_of(device, cudaDevAttrComputeCapabilityMinor);
}

GpuTraits read_traits(int device) {
  const auto attribute = [device](cudaDeviceAttr which) { return attribute_of(device, which); };
  const auto [major, minor] = std::div(capability_of(device), 10);
  const int smem_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const std::string loading =
      "load this build's kernels for compute capability " + std::to_string(major) + "." + std::to_string(minor);
  check(cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, smem_bytes), loading.c_str());

  GpuTraits traits;
  traits.sm_count = attribute(cudaDevAttrMultiProcessorCount);
  traits.smem_bytes = std::min<size_t>(smem_bytes, number_in_environment("TTFUSE_SMEM_BYTES").value_or(smem_bytes));
  // Under load a chip holds about 89% of its top clock, and copies at 87% of its memory's rate.
  traits.clock_mhz = 0.89e-3 * attribute(cudaDevAttrClockRate);
  traits.memory_bytes_per_us =
      0.87e-3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 4;
  // The chips with a small shared memory also have narrower tensor cores.
  traits.mma_sync_rate = major == 9 || major == 10 ? kH100MmaSyncRate : smem_bytes > 128 * 1024 ? 1024 : 512;
  traits.has_wgmma = TTFUSE_HAS_WGMMA && major == 9 && number_in_environment("TTFUSE_MMA_SYNC").value_or(0) == 0;
  traits.sms_in_clusters = {0, traits.sm_count};
  for (int size = 2; traits.has_wgmma && size <= kMaxSplit; size *= 2)
    traits.sms_in_clusters[size] = sms_in_clusters(size, smem_bytes);
  return traits;
}

}  // namespace ttfuse::cuda
