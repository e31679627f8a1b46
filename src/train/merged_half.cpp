#include "train/merged_half.hpp"

namespace ttfuse::train {
namespace {

/// Rows are (bond reached, out, in), and columns the bond left behind.
MatrixView core_matrix(const Half::Step& step, DType dtype) {
  return {
      step.data, dtype,
      Index::over({{step.rank_to, step.to_stride}, {step.out_mode, step.out_stride}, {step.in_mode, step.in_stride}}),
      Index::over({{step.rank_from, step.from_stride}})};
}

/// The outermost core, as the first partial product.
MatrixView first_partial(const Half& half, DType dtype) {
  if (half.count == 0) return MatrixView::ones(1, 1);
  const Half::Step& step = half.steps[0];
  return {step.data, dtype, Index::over({{step.rank_to, step.to_stride}}),
          Index::over({{step.out_mode, step.out_stride}, {step.in_mode, step.in_stride}})};
}

}  // namespace

MergedHalf::MergedHalf(Work& work, const Half& half, Side side, DType dtype, const Half& core_grads)
    : half_(half),
      core_grads_(core_grads),
      side_(side),
      dtype_(dtype),
      partials_{first_partial(half, dtype)},
      terms_grad_(first_partial(core_grads, DType::f32)) {
  for (int s = 1; s < half.count; ++s) {
    const Half::Step& step = half.steps[s];
    partials_.push_back(work.matrix(step.rank_to, partials_[s - 1].columns.count() * step.out_mode * step.in_mode));
    work.multiply({core_matrix(step, dtype), partials_[s - 1], split_at(s, partials_[s])});
  }
  if (half.count != 1) terms_grad_ = work.zeros(terms().rows.count(), terms().columns.count());
}

void MergedHalf::pass_back(Work work) const {
  MatrixView gradient = terms_grad_;
  for (int s = half_.count - 1; s > 0; --s) {
    const MatrixView& before = partials_[s - 1];
    const MatrixView after = split_at(s, gradient);
    work.multiply({after, before.transposed(), core_matrix(core_grads_.steps[s], DType::f32), true});
    gradient =
        s == 1 ? first_partial(core_grads_, DType::f32) : work.matrix(before.rows.count(), before.columns.count());
    work.multiply({core_matrix(half_.steps[s], dtype_).transposed(), after, gradient, s == 1});
  }
}

/// The partial product after a step, with the rows of that step's core and the columns of the product before it.
MatrixView MergedHalf::split_at(int step, const MatrixView& partial) const {
  int64_t outs = 1;
  int64_t ins = 1;
  for (const Half::Step& earlier : std::span(half_.steps).first(step)) {
    outs *= earlier.out_mode;
    ins *= earlier.in_mode;
  }
  const Half::Step& core = half_.steps[step];
  const int64_t width = ins * core.in_mode;
  const Index::Digit bond{core.rank_to, partial.columns.count()};
  // The left half grows at its least significant digits, and the right half at its most significant.
  if (side_ == Side::left) {
    return {partial.data, partial.dtype, Index::over({bond, {core.out_mode, width}, {core.in_mode, 1}}),
            Index::over({{outs, core.out_mode * width}, {ins, core.in_mode}})};
  }
  return {partial.data, partial.dtype, Index::over({bond, {core.out_mode, outs * width}, {core.in_mode, ins}}),
          Index::over({{outs, width}, {ins, 1}})};
}

double MergedHalf::predicted_us(const CostModel& model, const Half& half) {
  double us = 0;
  int64_t entries = 1;
  for (const Half::Step& step : std::span(half.steps).first(half.count)) {
    const int64_t rows = step.rank_to * step.out_mode * step.in_mode;
    if (&step != half.steps.data()) {
      us += model.strided_multiply_us(rows, entries, step.rank_from) +
            model.strided_multiply_us(rows, step.rank_from, entries) +
            model.strided_multiply_us(step.rank_from, entries, rows);
    }
    entries *= step.out_mode * step.in_mode;
  }
  return us;
}

}  // namespace ttfuse::train
