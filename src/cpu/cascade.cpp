#include "cpu/cascade.hpp"

#include <utility>

namespace ttfuse::cpu {

void Cascade::contract(const Block& block, const Chunk& chunk, float* sums, bool accumulate) {
  const int64_t lanes = job_.kernels.traits.lanes;
  const int64_t per_cell = job_.values_per_cell();
  const int64_t tokens = block.tokens.size();
  float* from = intermediates_[0].data();
  float* to = intermediates_[1].data();
  const int64_t column = chunk.terms.size() * lanes;
  const int64_t token = chunk.j.size() * column;
  first_gemm(block, chunk, {.token = token, .term = lanes, .j = column, .strip = tokens * token}, from);

  int64_t outputs = ceil_div(block.m.size(), lanes);
  Range inputs = chunk.j;
  const auto steps = pack_.steps();
  for (auto step = steps.rbegin(); step + 1 != steps.rend(); ++step) {
    const CoreShape& core = step->core;
    inputs = {inputs.begin / core.in_mode, inputs.end / core.in_mode};
    const int64_t runs = outputs * tokens * inputs.size();
    const Axis depth = as_operand(from, runs, step->depth());
    const int64_t bond = core.rank_left;
    job_.kernels.gemm({.a = cells_ + step->offset,
                       .b = from,
                       .c = to,
                       .rows = {step->rows(), bond, {step->pitch, lanes}, {bond * step->pitch, runs * bond * lanes}},
                       .strips = linear(runs, {depth.count * lanes, bond * lanes}),
                       .depth = depth,
                       .pairs = per_cell == 2});
    outputs *= core.out_mode;
    std::swap(from, to);
  }

  const CascadePack::Step& last = steps.front();
  const Axis depth = as_operand(from, outputs * tokens, inputs.size() * last.core.rank_right);
  const int64_t run = depth.count * lanes;
  job_.kernels.gemm({.a = cells_ + last.offset + inputs.begin * last.core.rank_right / per_cell,
                     .b = from,
                     .c = sums,
                     .rows = linear(last.rows(), {last.pitch, outputs * lanes}),
                     .strips = {outputs * tokens, tokens, {run, sum_layout(block).token}, {tokens * run, lanes}},
                     .depth = depth,
                     .pairs = per_cell == 2,
                     .accumulate = accumulate});
}

Axis Cascade::as_operand(float* values, int64_t runs, int64_t depth) const {
  const int64_t lanes = job_.kernels.traits.lanes;
  if (job_.values_per_cell() == 2) job_.kernels.pair_rows(values, runs, depth, lanes);
  return linear(ceil_div(depth, job_.values_per_cell()), {1, lanes});
}

}  // namespace ttfuse::cpu
