#include "cuda/library_gemm.hpp"

#include "cuda/cublas.hpp"

namespace ttfuse::cuda {

LibraryGemm::LibraryGemm() : handle_(cublas::create_handle()) {}

void LibraryGemm::run(const Gemm& gemm, std::span<std::byte> workspace, Stream stream) const {
  using cublas::alignment_of;
  const cudaDataType type = cublas::type_of(gemm.dtype);
  const DType c_dtype = gemm.is_c_float ? DType::f32 : gemm.dtype;
  const auto operand = [&](int64_t rows, int64_t pitch, bool is_transposed) {
    return is_transposed ? cublas::Matrix(type, gemm.depth, rows, pitch)
                         : cublas::Matrix(type, rows, gemm.depth, pitch);
  };
  cublas::Matrix a = operand(gemm.rows, gemm.a_pitch, gemm.is_a_transposed);
  cublas::Matrix b = operand(gemm.columns, gemm.b_pitch, gemm.is_b_transposed);
  cublas::Matrix c(cublas::type_of(c_dtype), gemm.rows, gemm.columns, gemm.c_pitch);
  cublas::Operation operation;
  if (!gemm.is_b_transposed) operation.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (gemm.is_a_transposed) operation.set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
  if (gemm.bias != nullptr) {
    operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
  }
  static constexpr PackScales kUnscaled{.output = 1, .zero = 0, .one = 1, .unused = 0};
  const PackScales* scales = gemm.scales != nullptr ? gemm.scales : &kUnscaled;
  if (gemm.scales != nullptr) operation.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);

  cublas::Preference preference(workspace.size(), alignment_of(gemm.b_pitch, gemm.dtype, gemm.b),
                                alignment_of(gemm.a_pitch, gemm.dtype, gemm.a),
                                alignment_of(gemm.c_pitch, c_dtype, gemm.c, gemm.addend, gemm.bias));

  auto* handle = static_cast<cublasLtHandle_t>(handle_);
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  TTFUSE_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle, &operation, &b, &a, &c, &c, &preference, 1, &choice, &found);
  TTFUSE_CUBLAS(cublasLtMatmul, handle, &operation, &scales->output, gemm.b, &b, gemm.a, &a,
                gemm.addend != nullptr ? &scales->one : &scales->zero, gemm.addend != nullptr ? gemm.addend : gemm.c,
                &c, gemm.c, &c, found > 0 ? &choice.algo : nullptr, workspace.data(), workspace.size(),
                static_cast<cudaStream_t>(stream));
}

}  // namespace ttfuse::cuda
