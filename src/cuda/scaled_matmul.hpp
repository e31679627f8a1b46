#pragma once

#include <span>

#include "cuda/cublas.hpp"
#include "gemm/backend.hpp"

namespace ttfuse::cuda {

bool has_native_fp4(int capability);

/// Whether a chip of this compute capability multiplies the codes themselves. If not, they are unpacked.
bool is_native(const GemmShape& shape, DType out_dtype, int capability);

/// The type that codes are unpacked to. Both 16-bit types hold them exactly, and cuBLASLt does not mix the two.
constexpr DType unpacked_dtype(DType out_dtype) { return out_dtype == DType::f16 ? DType::f16 : DType::bf16; }

/// One product as cuBLASLt sees it. FP8, FP4 and unpacked operands differ only in these descriptors.
class ScaledMatmul {
 public:
  /// Unless `native`, the call's codes point to unpacked values. `zero` is on the device.
  ScaledMatmul(const GemmCall& call, DType out_dtype, bool native, const float* zero);

  /// Those that the library suggests. It reads no buffer.
  [[nodiscard]] std::vector<GemmAlgorithm> heuristic_algorithms(cublasLtHandle_t handle);
  void run(cublasLtHandle_t handle, const GemmAlgorithm& algorithm, std::span<std::byte> workspace);

 private:
  const GemmCall& call_;
  DType out_dtype_;
  cublas::Matrix a_, b_, c_;
  cublas::Operation operation_;
  const float* alpha_;
  const float* beta_;
};

}  // namespace ttfuse::cuda
