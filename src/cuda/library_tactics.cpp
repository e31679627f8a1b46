#include "cuda/library_tactics.hpp"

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
  const GemmWorkspace layout(rebuilds        ? last.columns
                             : job.plan.pack ? last.rows
                                             : 0,
                             rebuilds ? last.depth : terms, dtype);
  auto* matrix = static_cast<std::byte*>(call.workspace);
  std::span<std::byte> spare;
  if (call.workspace_bytes > 0) {
    matrix += -reinterpret_cast<uintptr_t>(matrix) % GemmWorkspace::kAlignment;
    spare = {matrix + layout.library, GemmWorkspace::kLibraryBytes};
  }

  if (job.plan.pack) {
    if (rebuilds) {
      launch_form_dense(job, matrix, layout.pitch);
      last.b = matrix;
      last.b_pitch = layout.pitch;
    } else {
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
  }
  library.run(last, spare, call.stream);
  if (call.activation != Activation::none) launch_activation(job);
}

}  // namespace ttfuse::cuda
