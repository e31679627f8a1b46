#include "cuda/library_gemm.hpp"

#include <cublasLt.h>
#include <dlfcn.h>

#include <bit>

#include "tt/check.hpp"

namespace ttfuse::cuda {
namespace {

void* library() {
  static void* const handle = dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY);
  return handle;
}

/// Calls a cuBLASLt function by name, and throws if it fails.
#define TTFUSE_CUBLAS(function, ...)                                                                 \
  do {                                                                                               \
    static const auto loaded = reinterpret_cast<decltype(&(function))>(dlsym(library(), #function)); \
    check(loaded(__VA_ARGS__), #function);                                                           \
  } while (false)

void check(cublasStatus_t status, std::string_view function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(ErrorKind::device, "{} failed with status {}", function, static_cast<int>(status));
}

// The descriptors live on the stack, as their Create functions would allocate.
struct Matrix : cublasLtMatrixLayoutOpaque_t {
  Matrix(DType dtype, int64_t rows, int64_t columns, int64_t pitch) {
    const cudaDataType type = dtype == DType::f32 ? CUDA_R_32F : dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
    // The library is column-major, so it sees the transpose.
    TTFUSE_CUBLAS(cublasLtMatrixLayoutInit_internal, this, sizeof(*this), type, columns, rows, pitch);
  }
};

struct Operation : cublasLtMatmulDescOpaque_t {
  Operation() { TTFUSE_CUBLAS(cublasLtMatmulDescInit_internal, this, sizeof(*this), CUBLAS_COMPUTE_32F, CUDA_R_32F); }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    TTFUSE_CUBLAS(cublasLtMatmulDescSetAttribute, this, attribute, &value, sizeof(Value));
  }
};

struct Preference : cublasLtMatmulPreferenceOpaque_t {
  Preference() { TTFUSE_CUBLAS(cublasLtMatmulPreferenceInit_internal, this, sizeof(*this)); }

  template <class Value>
  void set(cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
    TTFUSE_CUBLAS(cublasLtMatmulPreferenceSetAttribute, this, attribute, &value, sizeof(Value));
  }
};

template <class... Pointers>
uint32_t alignment_of(int64_t pitch, DType dtype, Pointers... pointers) {
  return 1U << std::countr_zero((reinterpret_cast<uintptr_t>(pointers) | ... | (pitch * size_of(dtype) | 256U)));
}

}  // namespace

LibraryGemm::LibraryGemm() {
  if (library() == nullptr) return;
  cublasLtHandle_t handle = nullptr;
  TTFUSE_CUBLAS(cublasLtCreate, &handle);
  handle_ = handle;
}

void LibraryGemm::run(const Gemm& gemm, std::span<std::byte> workspace, Stream stream) const {
  Matrix a(gemm.dtype, gemm.rows, gemm.depth, gemm.a_pitch);
  Matrix b(gemm.dtype, gemm.columns, gemm.depth, gemm.b_pitch);
  Matrix c(gemm.dtype, gemm.rows, gemm.columns, gemm.c_pitch);
  Operation operation;
  operation.set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (gemm.bias != nullptr) {
    operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
  }
  static constexpr PackScales kUnscaled{.output = 1, .zero = 0, .one = 1, .unused = 0};
  const PackScales* scales = gemm.scales != nullptr ? gemm.scales : &kUnscaled;
  if (gemm.scales != nullptr) operation.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);

  Preference preference;
  const uint32_t c_alignment = alignment_of(gemm.c_pitch, gemm.dtype, gemm.c, gemm.addend, gemm.bias);
  preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace.size()});
  preference.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.b_pitch, gemm.dtype, gemm.b));
  preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.a_pitch, gemm.dtype, gemm.a));
  preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c_alignment);
  preference.set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c_alignment);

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
