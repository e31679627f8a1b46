#include "cpu/pack.hpp"

#include <utility>

#include "cpu/merge.hpp"

namespace ttfuse::cpu {
namespace {

struct HalfSize {
  int64_t terms, rows, columns;
  [[nodiscard]] int64_t values() const { return terms * rows * columns; }
};

void pack_half(const Kernels& kernels, const Team& team, const Half& half, DType dtype, HalfSize size,
               const FactorLayout& layout, float* to) {
  if (size.values() < layout.cells * layout.cell.values()) {
    const Range cells = team.share(layout.cells);
    std::fill(to + cells.begin, to + cells.end, 0.0F);
    team.barrier();
  }
  // Shares start on a strip or on a cell. Where terms share strips, only the first row starts one.
  Region region{{0, size.terms}, {0, size.rows}, {0, size.columns}};
  if (size.rows / kernels.traits.lanes > size.columns / 2 && layout.term_rows % layout.strip_rows == 0) {
    region.rows = team.share(size.rows, kernels.traits.lanes);
  } else {
    region.columns = team.share(size.columns, 2);
  }
  if (region.rows.size() == 0 || region.columns.size() == 0) return;
  merge(kernels, half, dtype, region, layout, to + layout.offset(0, region.rows.begin, region.columns.begin));
}

void fill_pack(const Kernels& kernels, const Team& team, const Half& first, const Half& second, DType core_dtype,
               const Factoring& f, const CpuPack& pack, float* to) {
  pack_half(kernels, team, first, core_dtype, {f.terms, f.m, f.k}, pack.first, to);
  pack_half(kernels, team, second, core_dtype, {f.terms, f.n, f.j}, pack.second, to + pack.first.cells);
}

void pack_step(const Kernels& kernels, const Team& team, const Operands& operands, const CoreView& core,
               const CascadePack::Step& step, float* pack) {
  const auto [left_stride, out_stride, in_stride, right_stride] = core.strides;
  const int64_t bond = step.core.rank_left;
  const Range rows = team.share(step.rows());
  float* const to = pack + step.offset + rows.begin * step.pitch;
  std::fill_n(to, rows.size() * step.pitch, 0.0F);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const void* values = advanced(core.data, operands.core_dtype, row / bond * out_stride + row % bond * left_stride);
    kernels.widen({values, operands.core_dtype, step.core.in_mode, step.core.rank_right, in_stride, right_stride},
                  to + (row - rows.begin) * step.pitch);
  }
  if (kernels.traits.values_per_cell(operands.dtype) == 2)
    kernels.pair_columns(to, rows.size(), step.depth(), step.pitch);
}

}  // namespace

void pack_halves(const Kernels& kernels, const Team& team, const Operands& operands, const PackLayout& layout,
                 float* pack) {
  const Factoring& f = layout.factors;
  const Half first = half_of(operands.cores, layout.rank, f.cut, f.first);
  if (layout.format != PackLayout::Format::cascade) {
    return fill_pack(kernels, team, first, half_of(operands.cores, layout.rank, f.cut, opposite(f.first)),
                     operands.core_dtype, f, CpuPack(kernels.traits, operands.dtype, f, layout.padded_m), pack);
  }
  const CascadePack cascade = cascade_pack(kernels, operands, f, layout.rank);
  pack_half(kernels, team, first, operands.core_dtype, {f.terms, f.m, f.k}, cascade.first, pack);
  for (int k = 0; k < f.cut; ++k) pack_step(kernels, team, operands, operands.cores[k], cascade.steps()[k], pack);
}

void pack_dense(const Kernels& kernels, const Team& team, const Operands& operands, const Plan& plan,
                float* workspace) {
  const Factoring& f = plan.factors;
  const Factoring dense = as_dense(f);
  const CpuPack pack(kernels.traits, operands.dtype, dense, default_padded_m(kernels.traits, dense.m));

  // Merging W core by core would repeat the inner steps for every box. So the halves become two cores first.
  float* next = workspace + pack.cells();
  const auto as_core = [&](Side side, HalfSize size) {
    const int64_t term_cells = size.rows * size.columns;
    const FactorLayout column_major{size.rows, 0, 0, term_cells, {1, 1}, size.values()};
    float* values = std::exchange(next, next + size.values());
    pack_half(kernels, team, half_of(operands.cores, plan.rank, f.cut, side), operands.core_dtype, size, column_major,
              values);
    const bool left = side == Side::left;
    return CoreView{values,
                    {left ? 1 : size.terms, size.rows, size.columns, left ? size.terms : 1},
                    {term_cells, 1, size.rows, term_cells}};
  };
  const std::array cores{as_core(Side::left, {f.terms, f.n, f.j}), as_core(Side::right, {f.terms, f.m, f.k})};
  team.barrier();
  fill_pack(kernels, team, half_of(cores, kFullRank, 0, Side::right), half_of(cores, kFullRank, 0, Side::left),
            DType::f32, dense, pack, workspace);
}

}  // namespace ttfuse::cpu
