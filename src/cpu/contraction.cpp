#include "cpu/contraction.hpp"

namespace ttfuse::cpu {
namespace {

/// The second GEMM's sum over (term, j), as one run where the strides allow.
Axis depth_axis(int64_t terms, Axis::Strides term_strides, int64_t j, Axis::Strides j_strides) {
  if (j == 1) return linear(terms, term_strides);
  const bool one_run = term_strides.first == j * j_strides.first && term_strides.second == j * j_strides.second;
  return {terms * j, one_run ? terms * j : j, j_strides, term_strides};
}

}  // namespace

Contraction::Contraction(const Job& job, Factors& factors)
    : job_(job),
      factors_(factors),
      lanes_(job.kernels.traits.lanes),
      along_m_(vectors_along_m(job.kernels.traits, job.factors, job.padded_m)),
      input_(job) {}

void Contraction::contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) {
  const std::tuple wanted(block.tokens, block.m, chunk);
  if (std::exchange(held_, wanted) != wanted) first_gemm(block, chunk);
  second_gemm(block, chunk, sums, accumulate);
}

Contraction::SumLayout Contraction::sum_layout(const Block& block) const {
  const int64_t width = round_up((along_m_ ? block.m : block.n).size(), lanes_);
  return along_m_ ? SumLayout{block.n.size() * width, 1, width} : SumLayout{block.m.size() * width, width, 1};
}

Contraction::IntermediateLayout Contraction::intermediate_layout(const Block& block, const Chunk& chunk,
                                                                 int64_t per_cell) const {
  const int64_t j = ceil_div(chunk.j.size(), per_cell);
  if (job_.terms_share_strips()) {
    const int64_t width = round_up(chunk.terms.size() * job_.padded_m, lanes_);
    return {j * width, job_.padded_m, width};
  }
  const int64_t width = round_up(block.m.size(), lanes_);
  return {chunk.terms.size() * j * width, j * width, width};
}

void Contraction::first_gemm(const Block& block, const Chunk& chunk) {
  const int64_t per_cell = job_.values_per_cell();
  const IntermediateLayout t = intermediate_layout(block, chunk, 1);
  const int64_t j = chunk.j.size();
  const int64_t groups = job_.terms_share_strips() ? 1 : chunk.terms.size();
  const int64_t strips = t.j / lanes_;
  for (int64_t slab = 0; slab * job_.tiling.slab < job_.factors.k; ++slab) {
    const Range k = block_of(job_.factors.k, job_.tiling.slab, slab);
    const InputView x = input_.view(block.tokens, chunk.j, k);
    const auto [f, layout] = factors_.first({chunk.terms, block.m, k});
    job_.kernels.gemm(
        {.a = x.data,
         .b = f,
         .c = intermediate_.data(),
         .rows = {block.tokens.size() * j, j, {x.j_stride, t.j}, {x.token_stride, t.token}},
         .strips = {groups * strips, strips, {layout.strip_cells, lanes_}, {layout.offset(1, 0, 0), t.term}},
         .depth = linear(ceil_div(k.size(), per_cell), {x.k_stride, lanes_}),
         .pairs = per_cell == 2,
         .accumulate = slab > 0});
  }
  const CellShape cell = job_.second_cell();
  if (cell.columns == 2) job_.kernels.pair_rows(intermediate_.data(), block.tokens.size() * groups, j, t.j);
  if (cell.terms == 2)
    job_.kernels.pair_columns(intermediate_.data(), block.tokens.size(), chunk.terms.size(), t.token);
}

void Contraction::second_gemm(const Block& block, const Chunk& chunk, float* sums, bool accumulate) {
  const CellShape cell = job_.second_cell();
  const IntermediateLayout t = intermediate_layout(block, chunk, cell.columns);
  const SumLayout y = sum_layout(block);
  const auto [s, layout] = factors_.second({chunk.terms, block.n, chunk.j});
  const int64_t terms = ceil_div(chunk.terms.size(), cell.terms);
  const int64_t j = ceil_div(chunk.j.size(), cell.columns);
  if (!along_m_) {
    job_.kernels.gemm({.a = intermediate_.data(),
                       .b = s,
                       .c = sums,
                       .rows = {block.tokens.size() * block.m.size(), block.m.size(), {1, y.m}, {t.token, y.token}},
                       .strips = linear(y.m / lanes_, {layout.strip_cells, lanes_}),
                       .depth = depth_axis(terms, {t.term, layout.term_cells}, j, {t.j, lanes_}),
                       .pairs = cell.values() == 2,
                       .accumulate = accumulate});
    return;
  }
  // Here tokens are more strips, since they share the broadcast S.
  const int64_t strips = y.n / lanes_;
  job_.kernels.gemm({.a = s,
                     .b = intermediate_.data(),
                     .c = sums,
                     .rows = {block.n.size(), lanes_, {1, y.n}, {layout.strip_cells, lanes_ * y.n}},
                     .strips = {block.tokens.size() * strips, strips, {lanes_, lanes_}, {t.token, y.token}},
                     .depth = depth_axis(terms, {layout.term_cells, t.term}, j, {lanes_, t.j}),
                     .pairs = cell.values() == 2,
                     .accumulate = accumulate});
}

void Contraction::finish(const Block& block, const float* sums) const {
  const Factoring& f = job_.factors;
  const DType dtype = job_.operands.dtype;
  const SumLayout layout = sum_layout(block);
  // Neighbours in y differ in the right half's index, unless that has one value.
  const bool m_is_contiguous = f.first == Side::right ? f.m > 1 : f.n == 1;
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
