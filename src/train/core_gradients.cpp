#include "train/core_gradients.hpp"

#include <cmath>

#include "train/merged_half.hpp"

namespace ttfuse::train {
namespace {

/// Values of x and y_grad that both duals read in turn, and values of W's gradient. Either stays in the last cache.
constexpr int64_t kChunkValues = int64_t{1} << 20;
constexpr int64_t kDenseBlockValues = int64_t{1} << 21;
constexpr int64_t kLeastChunkTokens = 64;
static_assert(kLeastChunkTokens * kMaxFeatures <= kMaxCoreElements, "a chunk must make a valid core");

}  // namespace

CoreGradients::CoreGradients(const Shape& shape, DType dtype, Device device, const CostModel& model)
    : shape_(shape),
      dtype_(dtype),
      // A merged half or its gradient can leave FP16's range where the cores and theirs do not.
      dual_dtype_(dtype == DType::f16 ? DType::f32 : dtype),
      model_(model),
      most_chunk_tokens_(
          std::clamp(kChunkValues / (shape.in_features() + shape.out_features()), kLeastChunkTokens, kMaxBond)),
      duals_(shape.cores().size()) {
  for (int cut = 1; cut < std::ssize(duals_); ++cut) {
    const Factoring f = factor(shape, kFullRank, cut, Side::left);
    if (std::max(f.m * f.k, f.n * f.j) > kMaxFeatures) continue;
    // Fewer tokens are a lower active rank, so one engine serves every batch.
    const Shape dual({{1, f.m, f.n, most_chunk_tokens_}, {most_chunk_tokens_, f.k, f.j, 1}});
    duals_[cut] = {borrowing_engine(dual, dual_dtype_, device),
                   borrowing_engine(dual.transposed(), dual_dtype_, device)};
  }
}

void CoreGradients::add(Work work, std::span<const CoreView> cores, const Batch& batch,
                        std::span<const CoreView> core_grads) const {
  const auto [cut, duals] = choose_route(cores, batch);
  const Half left_cores = half_of(cores, batch.rank, cut, Side::left);
  const Half right_cores = half_of(cores, batch.rank, cut, Side::right);
  const MergedHalf left(work, left_cores, Side::left, dtype_);
  const MergedHalf right(work, right_cores, Side::right, dtype_);
  const Factoring f = factor(shape_, batch.rank, cut, Side::left);
  const Halves grads{work.matrix(f.terms, f.m * f.k), work.matrix(f.terms, f.n * f.j)};
  if (duals != nullptr) {
    through_duals(work, *duals, batch, {left.terms(), right.terms()}, grads);
  } else {
    through_dense(work, f, batch, {left.terms(), right.terms()}, grads);
  }
  left.add_core_grads(work, grads.left, half_of(core_grads, batch.rank, cut, Side::left));
  right.add_core_grads(work, grads.right, half_of(core_grads, batch.rank, cut, Side::right));
}

CoreGradients::Route CoreGradients::choose_route(std::span<const CoreView> cores, const Batch& batch) const {
  const int64_t tokens = batch.x.rows.count();
  const int64_t chunk = chunk_tokens(tokens);
  Route best{};
  double best_us = INFINITY;
  const auto consider = [&](Route route, double us) {
    if (us < best_us) std::tie(best, best_us) = std::pair(route, us);
  };
  const double dense_us = model_.multiply_us(dtype_, shape_.out_features(), shape_.in_features(), tokens);
  for (int cut = 0; cut < std::ssize(duals_); ++cut) {
    const Factoring f = factor(shape_, batch.rank, cut, Side::left);
    const double merge_us = MergedHalf::predicted_us(model_, half_of(cores, batch.rank, cut, Side::left)) +
                            MergedHalf::predicted_us(model_, half_of(cores, batch.rank, cut, Side::right));
    consider({cut, nullptr}, merge_us + dense_us + 2 * model_.multiply_us(DType::f32, f.terms, f.m * f.k, f.n * f.j));
    if (const std::optional<Duals>& duals = duals_[cut]) {
      const double chunk_us =
          duals->left.plan(f.terms, chunk).predicted_us + duals->right.plan(f.terms, chunk).predicted_us;
      consider({cut, &*duals}, merge_us + chunk_us * static_cast<double>(ceil_div(tokens, chunk)));
    }
  }
  return best;
}

int64_t CoreGradients::chunk_tokens(int64_t tokens) const {
  return ceil_div(tokens, ceil_div(tokens, most_chunk_tokens_));
}

void CoreGradients::through_duals(Work work, const Duals& duals, const Batch& batch, Halves values,
                                  const Halves& grads) const {
  values = {work.converted(values.left, dual_dtype_), work.converted(values.right, dual_dtype_)};
  const std::vector<CoreShape>& shapes = duals.left.spec().shape.cores();
  const int64_t tokens = batch.x.rows.count();
  const int64_t chunk = chunk_tokens(tokens);
  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    Work chunk_work = work;
    const int64_t count = std::min(chunk, tokens - begin);
    const MatrixView g = chunk_work.converted(batch.y_grad.some_rows(begin, count), dual_dtype_);
    const MatrixView x = chunk_work.converted(batch.x.some_rows(begin, count), dual_dtype_);
    const Weights dual{.cores = {{g.data, shapes[0], {0, shapes[0].in_mode, 1, g.rows.fastest().stride}},
                                 {x.data, shapes[1], {x.rows.fastest().stride, shapes[1].in_mode, 1, 0}}},
                       .dtype = dual_dtype_,
                       .device = duals.left.device()};
    const auto add = [&](const Engine& engine, const Weights& weights, const MatrixView& other, const MatrixView& sum) {
      const MatrixView part = chunk_work.matrix(sum.rows.count(), sum.columns.count(), dual_dtype_);
      chunk_work.apply(engine, weights, count, other, part);
      chunk_work.copy(part, sum, begin > 0);
    };
    add(duals.left, dual, values.right, grads.left);
    add(duals.right, transposed(dual), values.left, grads.right);
  }
}

void CoreGradients::through_dense(Work work, const Factoring& factors, const Batch& batch, const Halves& values,
                                  const Halves& grads) {
  const auto [cut, first, terms, m, k, j, n] = factors;
  const int64_t block = ceil_div(m, ceil_div(m * n * k * j, kDenseBlockValues));
  const MatrixView held = work.matrix(block * n, k * j);
  for (int64_t begin = 0; begin < m; begin += block) {
    const int64_t count = std::min(block, m - begin);
    work.multiply(
        {batch.y_grad.some_columns(begin * n, count * n).transposed(), batch.x, held.some_rows(0, count * n)});
    // The same values, with a row for each entry of the left half and a column for each of the right's.
    const MatrixView by_half{held.data, held.dtype, Index::over({{count, n * k * j}, {k, j}}),
                             Index::over({{n, k * j}, {j, 1}})};
    work.multiply({values.right, by_half.transposed(), grads.left.some_columns(begin * k, count * k)});
    work.multiply({values.left.some_columns(begin * k, count * k), by_half, grads.right, begin > 0});
  }
}

}  // namespace ttfuse::train
