#include "cuda/library_tactics.hpp"

#include "cuda/fp4_product.hpp"
#include "plan/gpu_workspace.hpp"

namespace ttfuse::cuda {

void run_library_tactic(const LibraryGemm& library, const Job& job) {
  const Call& call = job.call;
  const DType dtype = job.operands.dtype;
  // The product that writes y. As it stands, it serves a layer of one core.
  Gemm last{.dtype = dtype,
            .rows = call.tokens,
            .columns = job.out_features(),
            .depth = job.in_features(),
            .a = call.x,
            .a_pitch = call.x_stride,
            .b = job.operands.cores[0].data,
            .b_pitch = job.in_features(),
            .c = call.y,
            .c_pitch = job.out_features(),
            .scales = job.scales(),
            .bias = job.operands.bias,
            .addend = call.residual};
  const bool rebuilds = job.plan.tactic == Tactic::rebuild;
  const int64_t terms = job.plan.factors.terms;
  const int64_t padded_outputs = job.plan.tiling.n;
  const GemmWorkspace layout = rebuilds ? GemmWorkspace::of_rebuild(job.plan, dtype)
                                        : GemmWorkspace(job.plan.pack ? last.rows : 0, terms, dtype);
  std::byte* const start = library_aligned(call.workspace);
  std::byte* matrix = nullptr;
  std::span<std::byte> spare;
  if (call.workspace_bytes > 0) {
    matrix = start + GemmWorkspace::kMatrix;
    spare = {start + layout.library, call.workspace_bytes - kLibraryAlignment - layout.library};
  }

  if (rebuilds) {
    last.scales = launch_form_dense(job, matrix, layout.pitch, reinterpret_cast<PackScales*>(start));
    last.b = matrix;
    last.b_pitch = layout.pitch;
  } else if (job.plan.pack) {
    const auto [first, second, elements] = placement_of(job.layout());
    // A pack ends in zero terms, which round the hidden width up to what the fast kernels need.
    const int64_t hidden = terms == job.layout().factors.terms ? layout.pitch : terms;
    library.run({dtype, last.rows, hidden, last.depth, last.a, last.a_pitch, job.factors(), first.padded_columns,
                 matrix, layout.pitch},
                spare, call.stream);
    last.depth = hidden;
    last.a = matrix;
    last.a_pitch = layout.pitch;
    last.b = job.factors() + second.base * size_of(dtype);
    last.b_pitch = second.padded_terms;
  }
  const bool is_padded = rebuilds && padded_outputs > 0;
  if (is_padded) {
    // W's extra rows hold anything. They reach only columns that are dropped.
    last.c = start + layout.product;
    last.columns = last.c_pitch = padded_outputs;
  }
  const bool is_fp4 = rebuilds && job.plan.compute && suits_fp4(last);
  const bool adds_later = is_padded || is_fp4;
  if (adds_later) last.bias = last.addend = nullptr;
  if (is_fp4)
    multiply_in_fp4(*job.operands.scaled_gemm, last, reinterpret_cast<float*>(start), spare, call.stream);
  else
    library.run(last, spare, call.stream);
  launch_epilogue(job, last.c, last.c_pitch, adds_later ? job.operands.bias : nullptr,
                  adds_later ? call.residual : nullptr);
}

}  // namespace ttfuse::cuda
