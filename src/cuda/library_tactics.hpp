#pragma once

#include "cuda/kernels.hpp"
#include "cuda/library_gemm.hpp"

namespace ttfuse::cuda {

/// Runs a rebuild or gemms plan.
void run_library_tactic(const LibraryGemm& library, const Job& job);

}  // namespace ttfuse::cuda
