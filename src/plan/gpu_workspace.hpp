// The workspaces of all that calls cuBLASLt, in bytes from their aligned start.
#pragma once

#include "formats/block.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/scaled_gemm.hpp"

namespace ttfuse {

/// cuBLASLt wants this of its workspace. The caller's is aligned less, so each layout has that much slack.
inline constexpr size_t kLibraryAlignment = 256;

inline std::byte* library_aligned(void* workspace) {
  return static_cast<std::byte*>(workspace) + -reinterpret_cast<uintptr_t>(workspace) % kLibraryAlignment;
}

/// The workspace of a library tactic: a few scales, one matrix, such as W or the hidden values, any padded product, and
/// the library's own.
struct GemmWorkspace {
  static constexpr size_t kMatrix = kLibraryAlignment;
  static constexpr size_t kLibraryBytes = size_t{1} << 20;
  int64_t pitch;
  size_t product, library, total;

  constexpr GemmWorkspace(int64_t rows, int64_t columns, DType dtype, int64_t product_values = 0)
      : pitch(round_up(columns, 8)),
        product(kMatrix + round_up(rows * pitch * size_of(dtype), kLibraryAlignment)),
        library(product + round_up(product_values * size_of(dtype), kLibraryAlignment)),
        total(kLibraryAlignment + library + kLibraryBytes) {}

  /// The tiling's n, if any, is the padded width of the product.
  static constexpr GemmWorkspace of_rebuild(const Plan& plan, DType dtype) {
    const Factoring& f = plan.factors;
    return {std::max<int64_t>(f.m * f.n, plan.tiling.n), f.k * f.j, dtype, plan.tokens * plan.tiling.n};
  }
};

/// That of a scaled GEMM: the unpacked a, the unpacked b and then the library's part.
struct ScaledGemmWorkspace {
  static constexpr size_t kMostLibraryBytes = size_t{32} << 20;
  size_t b = 0, library = 0;

  constexpr ScaledGemmWorkspace(const GemmShape& shape, bool native) {
    if (native) return;
    b = round_up(shape.m * shape.k * size_of(DType::bf16), kLibraryAlignment);
    library = b + round_up(shape.n * shape.k * size_of(DType::bf16), kLibraryAlignment);
  }

  [[nodiscard]] constexpr size_t bytes(size_t library_bytes) const {
    return library + library_bytes == 0 ? 0 : kLibraryAlignment + library + library_bytes;
  }
};

/// A matrix's NVFP4 codes, and then their block scales.
struct Fp4Operand {
  size_t block_scales, block_scale_bytes, bytes;

  constexpr Fp4Operand(int64_t rows, int64_t columns)
      : block_scales(round_up<size_t>(rows * columns / 2, kLibraryAlignment)),
        block_scale_bytes(formats::ScaleLayout(rows, columns / formats::kBlock).bytes()),
        bytes(block_scales + block_scale_bytes) {}
};

/// What a rebuild in NVFP4 has in place of the library's part: x, W and the scaled GEMM's workspace.
constexpr size_t fp4_workspace_bytes(const GemmShape& shape, bool native) {
  return Fp4Operand(shape.m, shape.k).bytes + Fp4Operand(shape.n, shape.k).bytes +
         ScaledGemmWorkspace(shape, native).bytes(ScaledGemmWorkspace::kMostLibraryBytes);
}

}  // namespace ttfuse
