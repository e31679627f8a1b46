#pragma once

#include "cuda/library_gemm.hpp"
#include "plan/matrix.hpp"

namespace ttfuse::cuda {

/// Runs products that do not depend on each other: the large, plain ones in the library, and the rest together.
void run_products(const LibraryGemm& library, std::span<const Product> products, Stream stream);

}  // namespace ttfuse::cuda
