// cuBLASLt, which is loaded on first use so that ttfuse works without it, and its descriptors.
#pragma once

#include <cublasLt.h>
#include <dlfcn.h>

#include <bit>

#include "tt/check.hpp"
#include "ttfuse/types.hpp"

/// A cuBLASLt function, looked up by name once.
#define TTFUSE_CUBLAS_FUNCTION(function)                                                                     \
  [] {                                                                                                       \
    static const auto loaded = reinterpret_cast<decltype(&(function))>(dlsym(cublas::library(), #function)); \
    return loaded;                                                                                           \
  }()

/// Calls one, and throws if it fails.
#define TTFUSE_CUBLAS(function, ...) cublas::check(TTFUSE_CUBLAS_FUNCTION(function)(__VA_ARGS__), #function)

namespace ttfuse::cuda::cublas {

inline void* library() {
  static void* const handle = dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY);
  return handle;
}

inline void check(cublasStatus_t status, std::string_view function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(ErrorKind::device, "{} failed with status {}", function, static_cast<int>(status));
}

/// For the current device. Null if the library is not there.
inline cublasLtHandle_t create_handle() {
  cublasLtHandle_t handle = nullptr;
  if (library() != nullptr) TTFUSE_CUBLAS(cublasLtCreate, &handle);
  return handle;
}

constexpr cudaDataType type_of(DType dtype) {
  return dtype == DType::f32 ? CUDA_R_32F : dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF;
}

template <class... Pointers>
uint32_t alignment_of(int64_t pitch, DType dtype, Pointers... pointers) {
  return 1U << std::countr_zero((reinterpret_cast<uintptr_t>(pointers) | ... | (pitch * size_of(dtype) | 256U)));
}

// The descriptors live on the stack, as their Create functions would allocate.
struct Matrix : cublasLtMatrixLayoutOpaque_t {
  Matrix(cudaDataType type, int64_t rows, int64_t columns, int64_t pitch) {
    // The library is column-major, so it sees the transpose.
    TTFUSE_CUBLAS(cublasLtMatrixLayoutInit_internal, this, sizeof(*this), type, columns, rows, pitch);
  }
};

struct Operation : cublasLtMatmulDescOpaque_t {
  Operation() { TTFUSE_CUBLAS(cublasLtMatmulDescInit_internal, this, sizeof(*this), CUBLAS_COMPUTE_32F, CUDA_R_32F); }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t attribute, Value value) {
    TTFUSE_CUBLAS(cublasLtMatmulDescSetAttribute, this, attribute, static_cast<const void*>(&value), sizeof(Value));
  }
};

/// Allows the algorithms that add their parts in FP32. The alignments are of the library's operands, in its order.
struct Preference : cublasLtMatmulPreferenceOpaque_t {
  Preference(uint64_t workspace_bytes, uint32_t first_alignment, uint32_t second_alignment, uint32_t result_alignment) {
    TTFUSE_CUBLAS(cublasLtMatmulPreferenceInit_internal, this, sizeof(*this));
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first_alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second_alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_alignment);
    set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_alignment);
  }

  template <class Value>
  void set(cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
    TTFUSE_CUBLAS(cublasLtMatmulPreferenceSetAttribute, this, attribute, &value, sizeof(Value));
  }
};

}  // namespace ttfuse::cuda::cublas
