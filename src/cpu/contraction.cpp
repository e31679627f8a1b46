#include "cpu/contraction.hpp"

namespace ttfuse::cpu {

Contraction::SumLayout Contraction::sum_layout(const Block& block) const {
  const int64_t width = round_up((along_m_ ? block.m : block.n).size(), job_.kernels.traits.lanes);
  return along_m_ ? SumLayout{block.n.size() * width, 1, width} : SumLayout{block.m.size() * width, width, 1};
}

void Contraction::first_gemm(const Block& block, const Chunk& chunk, const IntermediateLayout& t, float* to) {
  const int64_t lanes = job_.kernels.traits.lanes;
  const int64_t per_cell = job_.values_per_cell();
  const int64_t j = chunk.j.size();
  const int64_t groups = job_.terms_share_strips() ? 1 : chunk.terms.size();
  const int64_t strips =
      ceil_div(job_.terms_share_strips() ? chunk.terms.size() * job_.padded_m : block.m.size(), lanes);
  for (int64_t slab = 0; slab * job_.tiling.slab < job_.factors.k; ++slab) {
    const Range k = block_of(job_.factors.k, job_.tiling.slab, slab);
    const InputView x = input_.view(block.tokens, chunk.j, k);
    const auto [f, layout] = factors_.first({chunk.terms, block.m, k});
    job_.kernels.gemm(
        {.a = x.data,
         .b = f,
         .c = to,
         .rows = {block.tokens.size() * j, j, {x.j_stride, t.j}, {x.token_stride, t.token}},
         .strips = {groups * strips, strips, {layout.strip_cells, t.strip}, {layout.offset(1, 0, 0), t.term}},
         .depth = linear(ceil_div(k.size(), per_cell), {x.k_stride, lanes}),
         .pairs = per_cell == 2,
         .accumulate = slab > 0});
  }
}

void Contraction::finish(const Block& block, const float* sums) const {
  const Factoring& f = job_.factors;
  const DType dtype = job_.operands.dtype;
  const SumLayout layout = sum_layout(block);
  const bool m_is_contiguous = rows_of_y_run_along_m(f);
  const auto [rows, columns] = m_is_contiguous ? std::pair(block.n, block.m) : std::pair(block.m, block.n);
  const auto [row_stride, column_stride] =
      m_is_contiguous ? std::pair(layout.n, layout.m) : std::pair(layout.m, layout.n);
  const int64_t y_row_stride = m_is_contiguous ? f.m : f.n;
  const int64_t origin = rows.begin * y_row_stride + columns.begin;
  const int64_t at = block.tokens.begin * f.m * f.n + origin;
  job_.kernels.finish({.sums = {sums, DType::f32, rows.size(), columns.size(), row_stride, column_stride},
                       .y = static_cast<std::byte*>(job_.call.y) + at * size_of(dtype),
                       .bias = advanced(job_.operands.bias, dtype, origin),
                       .residual = advanced(job_.call.residual, dtype, at),
                       .dtype = dtype,
                       .y_row_stride = y_row_stride,
                       .activation = job_.call.activation,
                       .tokens = block.tokens.size(),
                       .sums_token_stride = layout.token,
                       .y_token_stride = f.m * f.n});
}

}  // namespace ttfuse::cpu
