#include "cuda/fp4_product.hpp"

#include "cuda/kernels.hpp"
#include "cuda/matrix_codes.hpp"
#include "plan/gpu_workspace.hpp"

namespace ttfuse::cuda {

bool suits_fp4(const Gemm& gemm) {
  return gemm.a_pitch == gemm.depth && reinterpret_cast<uintptr_t>(gemm.c) % kGpuMatrixAlignment == 0 &&
         gemm.addend != gemm.c;
}

void multiply_in_fp4(const ScaledGemmRunner& runner, const Gemm& gemm, float* scales, std::span<std::byte> workspace,
                     Stream stream) {
  float* const alpha = scales;
  const auto quantized = [&](const void* values, int64_t rows, float* scale) {
    const Fp4Operand layout(rows, gemm.depth);
    const QuantizeCall call{Format::nvfp4,
                            rows,
                            gemm.depth,
                            values,
                            gemm.dtype,
                            workspace.data(),
                            workspace.data() + layout.block_scales,
                            layout.block_scale_bytes,
                            scale};
    workspace = workspace.subspan(layout.bytes);
    launch_find_scale(call, stream, NotFinite::spoils_block);
    launch_encode(call, stream, NotFinite::spoils_block);
    return call.result();
  };
  const auto multiply = [&](const float* a, const float* b) {
    const auto scalar = [](const float* value) { return MatrixView::row_major(value, DType::f32, 1, 1); };
    launch_multiply(std::array{Product{scalar(a), scalar(b), scalar(alpha)}}, stream);
  };
  const QuantizedMatrix a = quantized(gemm.a, gemm.rows, scales + 1);
  const QuantizedMatrix b = quantized(gemm.b, gemm.columns, scales + 2);
  multiply(scales + 1, scales + 2);
  if (gemm.scales != nullptr) multiply(alpha, &gemm.scales->output);
  runner.run_gemm({a, b, alpha, gemm.c, workspace.data(), workspace.size(), stream});
}

}  // namespace ttfuse::cuda
