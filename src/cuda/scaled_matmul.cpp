#include "cuda/scaled_matmul.hpp"

#include "cuda/status.hpp"
#include "plan/gpu_workspace.hpp"

// FP4 came to the headers with CUDA 12.8.
#define TTFUSE_HAS_FP4 (CUBLAS_VERSION >= 120800)

namespace ttfuse::cuda {
namespace {

constexpr int kMostAlgorithms = 16;
/// All that a call promises of its pointers, so that one list of algorithms serves every call of a shape.
constexpr uint32_t kAlignment = 16;
constexpr float kOne = 1;
constexpr float kZero = 0;

cudaDataType operand_type(Format format, DType out_dtype, bool native) {
  if (!native) return cublas::type_of(unpacked_dtype(out_dtype));
#if TTFUSE_HAS_FP4
  if (format == Format::nvfp4) return CUDA_R_4F_E2M1;
#endif
  return format == Format::fp8_e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
}

template <class Value>
int64_t setting_of(const cublasLtMatmulAlgo_t& algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  Value value = 0;
  size_t written = 0;
  TTFUSE_CUBLAS(cublasLtMatmulAlgoConfigGetAttribute, &algorithm, attribute, &value, sizeof(Value), &written);
  return value;
}

GemmAlgorithm algorithm_of(const cublasLtMatmulHeuristicResult_t& result) {
  const cublasLtMatmulAlgo_t& algorithm = result.algo;
  // The settings mean something within one version of the library.
  return {.identity = {static_cast<int64_t>(TTFUSE_CUBLAS_FUNCTION(cublasLtGetVersion)()),
                       setting_of<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_ID),
                       setting_of<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID),
                       setting_of<int32_t>(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
                       setting_of<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME),
                       setting_of<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING),
                       setting_of<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION),
                       setting_of<uint32_t>(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID),
                       setting_of<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID),
                       setting_of<uint16_t>(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID)},
          .workspace_bytes = result.workspaceSize,
          .library_algorithm = std::bit_cast<std::array<uint64_t, 8>>(algorithm)};
}

}  // namespace

bool has_native_fp4(int capability) { return TTFUSE_HAS_FP4 && capability >= 100; }

bool is_native(const GemmShape& shape, DType out_dtype, int capability) {
  if (shape.n * size_of(out_dtype) % kAlignment != 0) return false;
  if (shape.a_format == Format::nvfp4) return has_native_fp4(capability);
  return capability >= 89 && (shape.a_format == Format::fp8_e4m3 || shape.b_format == Format::fp8_e4m3);
}

// The library is column-major, so it computes C^T = B A^T: its first operand, transposed, is our b.
ScaledMatmul::ScaledMatmul(const GemmCall& call, DType out_dtype, bool native, const float* zero)
    : call_(call),
      out_dtype_(out_dtype),
      a_(operand_type(call.a.format, out_dtype, native), call.a.rows, call.a.columns, call.a.columns),
      b_(operand_type(call.b.format, out_dtype, native), call.b.rows, call.b.columns, call.b.columns),
      c_(cublas::type_of(out_dtype), call.a.rows, call.b.rows, call.b.rows),
      alpha_(call.alpha),
      beta_(zero) {
  operation_.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (native && call.a.format != Format::nvfp4) {
    // FP8 has a scale on the device for each operand. With alpha there, the library knows on the host that beta is 0.
    operation_.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.alpha);
    alpha_ = &kOne;
    beta_ = &kZero;
    return;
  }
  operation_.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
#if TTFUSE_HAS_FP4
  if (native) {
    operation_.set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
    operation_.set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3);
    operation_.set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.b.block_scales);
    operation_.set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.a.block_scales);
  }
#endif
}

std::vector<GemmAlgorithm> ScaledMatmul::heuristic_algorithms(cublasLtHandle_t handle) {
  cublas::Preference preference(ScaledGemmWorkspace::kMostLibraryBytes, kAlignment, kAlignment,
                                std::min(kAlignment, cublas::alignment_of(call_.b.rows, out_dtype_)));
  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results{};
  int count = 0;
  const cublasStatus_t status = TTFUSE_CUBLAS_FUNCTION(cublasLtMatmulAlgoGetHeuristic)(
      handle, &operation_, &b_, &a_, &c_, &c_, &preference, kMostAlgorithms, results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  cublas::check(status, "cublasLtMatmulAlgoGetHeuristic");
  std::vector<GemmAlgorithm> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    GemmAlgorithm algorithm = algorithm_of(result);
    // Two may differ only in settings that the library keeps to itself, so those are numbered.
    while (std::ranges::contains(algorithms, algorithm.identity, &GemmAlgorithm::identity)) ++algorithm.identity.back();
    algorithms.push_back(algorithm);
  }
  return algorithms;
}

void ScaledMatmul::run(cublasLtHandle_t handle, const GemmAlgorithm& algorithm, std::span<std::byte> workspace) {
  const auto chosen =
      std::bit_cast<cublasLtMatmulAlgo_t>(algorithm.library_algorithm.value_or(std::array<uint64_t, 8>{}));
  TTFUSE_CUBLAS(cublasLtMatmul, handle, &operation_, alpha_, call_.b.codes, &b_, call_.a.codes, &a_, beta_, call_.c,
                &c_, call_.c, &c_, algorithm.library_algorithm ? &chosen : nullptr,
                workspace.empty() ? nullptr : workspace.data(), workspace.size(),
                static_cast<cudaStream_t>(call_.stream));
}

}  // namespace ttfuse::cuda
