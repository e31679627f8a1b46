// A product of 16-bit matrices, rounded to NVFP4 for the scaled GEMM.
#pragma once

#include "cuda/library_gemm.hpp"
#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse::cuda {

/// The rows of a are packed, and c is aligned and is not the addend, which the runner would overwrite.
bool suits_fp4(const Gemm& gemm);

/// Leaves out the bias and the addend. `scales` has room for a few values, and `workspace` has fp4_workspace_bytes.
void multiply_in_fp4(const ScaledGemmRunner& runner, const Gemm& gemm, float* scales, std::span<std::byte> workspace,
                     Stream stream);

}  // namespace ttfuse::cuda
