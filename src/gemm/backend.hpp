#pragma once

#include <optional>
#include <vector>

#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse {

struct GemmAlgorithm {
  /// Tells it from the others, for any m and in any process. The tuning cache holds these numbers.
  std::array<int64_t, 16> identity = {};
  size_t workspace_bytes = 0;
  /// A cublasLtMatmulAlgo_t. Absent on the CPU, and for the library's default.
  std::optional<std::array<uint64_t, 8>> library_algorithm = {};
};

struct GemmAlgorithms {
  std::vector<GemmAlgorithm> listed;  ///< The likeliest to be fastest comes first.
  GemmAlgorithm fallback = {};        ///< For when none is listed.
};

/// Works on quantised matrices on one device. Arguments are checked before they get here, and only
/// find_scale meets an empty matrix.
class GemmBackend {
 public:
  virtual ~GemmBackend() = default;

  /// Sets the call's scale from its values.
  virtual void find_scale(const QuantizeCall& call, const Site& site) const = 0;
  /// Waits for the stream.
  [[nodiscard]] virtual float read_scale(const float* scale, Stream stream) const = 0;
  virtual void encode(const QuantizeCall& call, const Site& site) const = 0;
  virtual void decode(const QuantizedMatrix& matrix, const float* scale, void* values, DType dtype,
                      const Site& site) const = 0;

  [[nodiscard]] virtual GemmAlgorithms algorithms(const GemmShape& shape, DType out_dtype) const = 0;
  /// The call's workspace is large enough, or null.
  virtual void multiply(const GemmCall& call, DType out_dtype, const GemmAlgorithm& algorithm) const = 0;
};

namespace cpu {
/// On the instruction set of cpu::backend().
const GemmBackend& gemm_backend();
}  // namespace cpu

namespace cuda {
/// Throws, with the cause, if there is no such GPU.
const GemmBackend& gemm_backend(int index);
}  // namespace cuda

inline const GemmBackend& gemm_backend_of(Device device) {
  return device.is_cuda() ? cuda::gemm_backend(device.index) : cpu::gemm_backend();
}

}  // namespace ttfuse
