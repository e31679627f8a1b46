#include "cpu/two_gemms.hpp"

#include <utility>

namespace ttfuse::cpu {
namespace {

/// The second GEMM's sum over (term, j), as one run where the strides allow.
Axis depth_axis(int64_t terms, Axis::Strides term_strides, int64_t j, Axis::Strides j_strides) {
  if (j == 1) return linear(terms, term_strides);
  const bool one_run = term_strides.first == j * j_strides.first && term_strides.second == j * j_strides.second;
  return {terms * j, one_run ? terms * j : j, j_strides, term_strides};
}

}  // namespace

void TwoGemms::contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) {
  const std::tuple wanted(block.tokens, block.m, chunk);
  if (std::exchange(held_, wanted) != wanted) fill_intermediate(block, chunk);
  second_gemm(block, chunk, sums, accumulate);
}

TwoGemms::IntermediateLayout TwoGemms::intermediate_layout(const Block& block, const Chunk& chunk,
                                                           int64_t per_cell) const {
  const int64_t j = ceil_div(chunk.j.size(), per_cell);
  if (job_.terms_share_strips()) {
    const int64_t width = round_up(chunk.terms.size() * job_.padded_m, lanes_);
    return {j * width, job_.padded_m, width, lanes_};
  }
  const int64_t width = round_up(block.m.size(), lanes_);
  return {chunk.terms.size() * j * width, j * width, width, lanes_};
}

void TwoGemms::fill_intermediate(const Block& block, const Chunk& chunk) {
  const IntermediateLayout t = intermediate_layout(block, chunk, 1);
  first_gemm(block, chunk, t, intermediate_.data());
  const CellShape cell = job_.second_cell();
  const int64_t groups = job_.terms_share_strips() ? 1 : chunk.terms.size();
  if (cell.columns == 2)
    job_.kernels.pair_rows(intermediate_.data(), block.tokens.size() * groups, chunk.j.size(), t.j);
  if (cell.terms == 2)
    job_.kernels.pair_columns(intermediate_.data(), block.tokens.size(), chunk.terms.size(), t.token);
}

void TwoGemms::second_gemm(const Block& block, const Chunk& chunk, float* sums, bool accumulate) {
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

}  // namespace ttfuse::cpu
