#pragma once

#include <cuda_runtime_api.h>

namespace ttfuse::cuda {

/// Throws unless `status` is success. `action` completes "CUDA failed to ...".
void check(cudaError_t status, const char* action);

/// Makes a device current for a scope, and leaves the caller's as it was.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(cudaGetDevice(&previous_), "name the current device");
    if (previous_ != device_) check(cudaSetDevice(device_), "switch device");
  }
  ~DeviceScope() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace ttfuse::cuda
