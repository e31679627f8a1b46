#include "train/core_gradients.hpp"

#include <bit>
#include <cmath>
#include <numeric>

#include "train/merged_half.hpp"

namespace ttfuse::train {
namespace {

/// Values of x and y_grad that both duals read in turn, and values of W's gradient. Either stays in the last cache.
constexpr int64_t kChunkValues = int64_t{1} << 20;
constexpr int64_t kDenseBlockValues = int64_t{1} << 21;
/// A GPU's cache holds more, and its GEMM needs more to fill the chip.
constexpr int64_t kMostGpuDenseBlockValues = int64_t{1} << 23;
/// What gathering a block and rounding the halves add to the two GEMMs that project it.
constexpr double kGatheredShare = 1.8;
/// For a GPU's GEMM of a few rows over many tokens.
constexpr size_t kScratchBytes = size_t{4} << 20;
constexpr int64_t kLeastChunkTokens = 64;
static_assert(kLeastChunkTokens * kMaxFeatures <= kMaxCoreElements, "a chunk must make a valid core");

/// Tensor cores round their sums toward zero, which would show in longer ones.
constexpr int64_t kMostDirectTokens = 8192;

/// The most values of x and y_grad that are copied at once to pad their rows.
constexpr int64_t kMostPaddedValues = int64_t{1} << 24;

/// Tokens as matrices of `columns` columns, with every row aligned and made up to whole pieces with zeros.
MatrixView in_whole_pieces(Work& work, const MatrixView& tokens, int64_t columns) {
  const bool is_aligned = (reinterpret_cast<uintptr_t>(tokens.data) | tokens.row_pitch_bytes()) % 16 == 0;
  if (is_aligned && columns % kPiece == 0) return tokens;
  const Index rows = Index::over({tokens.rows.fastest(), {tokens.columns.count() / columns, columns}});
  return work.padded({tokens.data, tokens.dtype, rows, Index::over({{columns, 1}})}, tokens.rows.count());
}

/// One half's gradient, with either of y_grad and x as the kernel's P.
struct DirectPlan {
  HalfGradientPlan plan;
  bool starts_with_x;
};

/// `f` has the left half first.
std::optional<DirectPlan> plan_direct(const CostModel& model, DType dtype, const Factoring& f, Side side,
                                      int64_t tokens) {
  const bool is_right = side == Side::right;
  const auto [own_out, own_in, other_out, other_in] =
      is_right ? std::array{f.n, f.j, f.m, f.k} : std::array{f.m, f.k, f.n, f.j};
  const auto from_y =
      model.plan_half_gradient({dtype, tokens, f.terms, own_out, other_out, other_in, own_in, is_right});
  const auto from_x =
      model.plan_half_gradient({dtype, tokens, f.terms, own_in, other_in, other_out, own_out, is_right});
  if (!from_y || !from_x) return {};
  return from_x->predicted_us < from_y->predicted_us ? DirectPlan{*from_x, true} : DirectPlan{*from_y, false};
}

bool is_lowrank(const Factoring& f) { return f.m * f.j == 1 || f.k * f.n == 1; }

}  // namespace

CoreGradients::CoreGradients(const Shape& shape, DType dtype, Device device, const CostModel& model)
    : shape_(shape),
      dtype_(dtype),
      // A merged half or its gradient can leave FP16's range where the cores and theirs do not.
      half_dtype_(dtype == DType::f16 ? DType::f32 : dtype),
      model_(model),
      is_on_gpu_(device.is_cuda()),
      most_chunk_tokens_(
          std::clamp(kChunkValues / (shape.in_features() + shape.out_features()), kLeastChunkTokens, kMaxBond)),
      duals_(shape.cores().size()) {
  for (int cut = 1; cut < std::ssize(duals_); ++cut) {
    const Factoring f = factor(shape, kFullRank, cut, Side::left);
    if (is_lowrank(f) || std::max(f.m * f.k, f.n * f.j) > kMaxFeatures) continue;
    // Fewer tokens are a lower active rank, so one engine serves every batch.
    const Shape dual({{1, f.m, f.n, most_chunk_tokens_}, {most_chunk_tokens_, f.k, f.j, 1}});
    duals_[cut] = {borrowing_engine(dual, half_dtype_, device),
                   borrowing_engine(dual.transposed(), half_dtype_, device)};
  }
}

bool CoreGradients::add(Work work, std::span<const CoreView> cores, const Batch& batch,
                        std::span<const CoreView> core_grads, const std::optional<MatrixView>& x_grad) const {
  const Route route = route_for(cores, batch);
  const auto half = [&](std::span<const CoreView> of, Side side) { return half_of(of, batch.rank, route.cut, side); };
  const std::array halves{half(cores, Side::left), half(core_grads, Side::left), half(cores, Side::right),
                          half(core_grads, Side::right)};
  const MergedHalf left(work, halves[0], Side::left, dtype_, halves[1]);
  const MergedHalf right(work, halves[2], Side::right, dtype_, halves[3]);
  const Factoring f = factor(shape_, batch.rank, route.cut, Side::left);
  const Halves grads{left.terms_grad(), right.terms_grad()};
  const Halves values{left.terms(), right.terms()};
  const bool writes_x_grad = x_grad && route.method == Method::lowrank && is_on_gpu_ && half_dtype_ == dtype_;
  if (const std::optional<Duals>& duals = duals_[route.cut]; duals && route.method == Method::duals) {
    through_duals(work, *duals, batch, values, grads);
  } else if (route.method == Method::direct) {
    through_direct(work, f, batch, values, grads);
  } else if (route.method == Method::lowrank) {
    through_lowrank(work, f.m * f.j == 1, batch, values, grads, writes_x_grad ? x_grad : std::nullopt);
  } else {
    through_dense(work, f, batch, values, grads);
  }
  left.pass_back(work);
  right.pass_back(work);
  return writes_x_grad;
}

CoreGradients::Route CoreGradients::route_for(std::span<const CoreView> cores, const Batch& batch) const {
  // Counts within a quarter of each other share a route, which bounds the map.
  const int64_t exact = batch.x.rows.count();
  const int64_t tokens = round_up(exact, ceil_div(static_cast<int64_t>(std::bit_floor<uint64_t>(exact)), 4));
  const std::lock_guard lock(routes_mutex_);
  const std::pair key(batch.rank, tokens);
  if (!routes_.contains(key)) routes_[key] = choose_route(cores, batch.rank, tokens);
  return routes_[key];
}

CoreGradients::Route CoreGradients::choose_route(std::span<const CoreView> cores, int64_t rank, int64_t tokens) const {
  const int64_t chunk = chunk_tokens(tokens);
  Route best{};
  double best_us = INFINITY;
  const auto consider = [&](Route route, double us) {
    if (us < best_us) std::tie(best, best_us) = std::pair(route, us);
  };
  // Priced as the forward product, whose operands have the same rows: a GPU is slow on those that are not aligned.
  const double dense_us = model_.multiply_us(dtype_, tokens, shape_.out_features(), shape_.in_features());
  for (int cut = 0; cut < std::ssize(duals_); ++cut) {
    const Factoring f = factor(shape_, rank, cut, Side::left);
    const double merge_us = MergedHalf::predicted_us(model_, half_of(cores, rank, cut, Side::left)) +
                            MergedHalf::predicted_us(model_, half_of(cores, rank, cut, Side::right));
    const int64_t block = dense_block(f);
    const auto projection_us = [&](int64_t columns, int64_t depth) {
      return rounds_dense(f) ? model_.multiply_us(dtype_, depth, columns, f.terms) * kGatheredShare
                             : model_.strided_multiply_us(f.terms, columns, depth);
    };
    const double projections_us = projection_us(block * f.k, f.n * f.j) + projection_us(f.n * f.j, block * f.k);
    consider({cut, Method::dense}, merge_us + dense_us + static_cast<double>(ceil_div(f.m, block)) * projections_us);
    if (is_lowrank(f)) {
      const int64_t features = shape_.in_features() + shape_.out_features();
      const double product_us = half_dtype_ == dtype_ ? model_.multiply_us(dtype_, f.terms, features, tokens)
                                                      : model_.strided_multiply_us(f.terms, features, tokens);
      consider({cut, Method::lowrank}, merge_us + 2 * product_us);
    } else if (const std::optional<Duals>& duals = duals_[cut]) {
      const double chunk_us =
          duals->left.plan(f.terms, chunk).predicted_us + duals->right.plan(f.terms, chunk).predicted_us;
      consider({cut, Method::duals}, merge_us + chunk_us * static_cast<double>(ceil_div(tokens, chunk)));
      const auto left = plan_direct(model_, dtype_, f, Side::left, tokens);
      const auto right = plan_direct(model_, dtype_, f, Side::right, tokens);
      if (left && right) consider({cut, Method::direct}, merge_us + left->plan.predicted_us + right->plan.predicted_us);
    }
  }
  return best;
}

bool CoreGradients::rounds_dense(const Factoring& f) const {
  // Gathering pads j to a piece, and copies at least one row of the left half at once.
  const bool is_small_copy = f.j >= kPiece && f.n * f.k * f.j <= kMostGpuDenseBlockValues;
  return is_on_gpu_ && dtype_ == DType::bf16 && f.m * f.k % kPiece == 0 && is_small_copy;
}

int64_t CoreGradients::dense_block(const Factoring& f) const {
  const int64_t values = f.m * f.n * f.k * f.j;
  // At 4 bytes a value, half of W takes what a dense layer's gradient does in 16 bits.
  const int64_t most =
      is_on_gpu_ ? std::clamp(values / 2, kDenseBlockValues, kMostGpuDenseBlockValues) : kDenseBlockValues;
  return round_up(ceil_div(f.m, ceil_div(values, most)), rounds_dense(f) ? kPiece / std::gcd(f.k, kPiece) : 1);
}

int64_t CoreGradients::chunk_tokens(int64_t tokens) const {
  return ceil_div(tokens, ceil_div(tokens, most_chunk_tokens_));
}

void CoreGradients::through_duals(Work work, const Duals& duals, const Batch& batch, Halves values,
                                  const Halves& grads) const {
  values = {work.packed(values.left, half_dtype_), work.packed(values.right, half_dtype_)};
  const std::vector<CoreShape>& shapes = duals.left.spec().shape.cores();
  const int64_t tokens = batch.x.rows.count();
  const int64_t chunk = chunk_tokens(tokens);
  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    Work chunk_work = work;
    const int64_t count = std::min(chunk, tokens - begin);
    const MatrixView g = chunk_work.packed(batch.y_grad.some_rows(begin, count), half_dtype_);
    const MatrixView x = chunk_work.packed(batch.x.some_rows(begin, count), half_dtype_);
    const Weights dual{.cores = {{g.data, shapes[0], {0, shapes[0].in_mode, 1, shape_.out_features()}},
                                 {x.data, shapes[1], {shape_.in_features(), shapes[1].in_mode, 1, 0}}},
                       .dtype = half_dtype_,
                       .device = duals.left.device()};
    const auto add = [&](const Engine& engine, const Weights& weights, const MatrixView& other, const MatrixView& sum) {
      const MatrixView part = chunk_work.matrix(sum.rows.count(), sum.columns.count(), half_dtype_);
      chunk_work.apply(engine, weights, count, other, part);
      chunk_work.copy(part, sum, true);
    };
    add(duals.left, dual, values.right, grads.left);
    add(duals.right, transposed(dual), values.left, grads.right);
  }
}

void CoreGradients::through_direct(Work work, const Factoring& f, const Batch& batch, Halves values,
                                   const Halves& grads) const {
  values = {work.packed(values.left, DType::f32), work.packed(values.right, DType::f32)};
  const auto add = [&](Work scoped, Side side, const MatrixView& x, const MatrixView& y_grad) {
    const auto [plan, starts_with_x] = plan_direct(model_, dtype_, f, side, x.rows.count()).value();
    const auto [dtype, tokens, terms, m, k, j, n, is_transposed] = plan.of;
    const MatrixView& p = starts_with_x ? x : y_grad;
    const MatrixView& q = starts_with_x ? y_grad : x;
    const MatrixView& other = side == Side::left ? values.right : values.left;
    const MatrixView parts = scoped.matrix(plan.parts(), plan.part_values());
    scoped.half_gradient(plan, {.p = p.data,
                                .q = q.data,
                                .p_stride = p.rows.fastest().stride,
                                .q_stride = q.rows.fastest().stride,
                                .h = static_cast<const float*>(other.data),
                                .h_k_stride = starts_with_x ? 1 : j,
                                .h_j_stride = starts_with_x ? k : 1,
                                .parts = static_cast<float*>(parts.row(0))});
    const MatrixView& sum = side == Side::left ? grads.left : grads.right;
    const int64_t step = sum.columns.fastest().stride;
    const Index as_parts =
        Index::over({sum.rows.fastest(), {m, starts_with_x ? step : n * step}, {n, starts_with_x ? m * step : step}});
    scoped.multiply({MatrixView::ones(1, plan.parts()), parts, {sum.data, sum.dtype, {}, as_parts}, true});
  };
  const int64_t tokens = batch.x.rows.count();
  const int64_t most_tokens =
      std::clamp<int64_t>(kMostPaddedValues / std::max<int64_t>(padded_values(f.k, f.j) + padded_values(f.m, f.n), 1),
                          1, kMostDirectTokens);
  const int64_t chunk = ceil_div(tokens, ceil_div(tokens, most_tokens));
  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    Work chunk_work = work;
    const int64_t count = std::min(chunk, tokens - begin);
    const MatrixView x = in_whole_pieces(chunk_work, batch.x.some_rows(begin, count), f.j);
    const MatrixView y_grad = in_whole_pieces(chunk_work, batch.y_grad.some_rows(begin, count), f.n);
    for (const Side side : {Side::left, Side::right}) add(chunk_work, side, x, y_grad);
  }
}

void CoreGradients::through_lowrank(Work work, bool left_is_input, const Batch& batch, const Halves& values,
                                    const Halves& grads, const std::optional<MatrixView>& x_grad) const {
  const auto input = left_is_input ? &Halves::left : &Halves::right;
  const auto output = left_is_input ? &Halves::right : &Halves::left;
  const int64_t terms = values.left.rows.count();
  // A GPU's fast GEMMs need whole pieces, so terms of zeros are added.
  const int64_t width = is_on_gpu_ ? round_up(terms, kPiece) : terms;
  const auto operand = [&](const MatrixView& half) {
    // The CPU multiplies BF16 twice as fast, if both operands have that type.
    if (width == terms) return half.dtype == dtype_ ? half : work.packed(half, half_dtype_);
    const MatrixView wider = work.matrix(width, half.columns.count(), half_dtype_);
    work.copy(half, wider.some_rows(0, terms));
    work.clear(wider.some_rows(terms, width - terms));
    return wider;
  };
  const MatrixView into_hidden = operand(values.*input), out_of_hidden = operand(values.*output);
  const MatrixView hidden = work.matrix(batch.x.rows.count(), width, half_dtype_);
  const std::span scratch = work.scratch(is_on_gpu_ ? kScratchBytes : 0);
  const auto add_gradient = [&](const MatrixView& before, const MatrixView& half, const MatrixView& after,
                                const MatrixView& sum) {
    work.multiply({.a = before, .b = half.transposed(), .c = hidden, .scratch = scratch});
    const MatrixView to = width == terms ? sum : Work(work).matrix(width, sum.columns.count());
    work.multiply({.a = hidden.transposed(), .b = after, .c = to, .accumulate = to == sum, .scratch = scratch});
    if (to != sum) work.copy(to.some_rows(0, terms), sum, true);
  };
  add_gradient(batch.x, into_hidden, batch.y_grad, grads.*output);
  add_gradient(batch.y_grad, out_of_hidden, batch.x, grads.*input);
  // That has left the hidden values' gradient.
  if (x_grad) work.multiply({hidden, into_hidden, *x_grad});
}

void CoreGradients::through_dense(Work work, const Factoring& factors, const Batch& batch, const Halves& values,
                                  const Halves& grads) const {
  const int64_t terms = factors.terms, m = factors.m, k = factors.k, j = factors.j, n = factors.n;
  const int64_t block = dense_block(factors);
  const bool rounds = rounds_dense(factors);
  const DType dtype = rounds ? dtype_ : DType::f32;
  const MatrixView left = work.packed(values.left, dtype);
  const MatrixView right = rounds ? in_whole_pieces(work, work.packed(values.right, dtype), j) : values.right;
  const int64_t pitch = right.columns.count() / n;
  // A lone core has its terms last, which the GEMM is slow to write.
  const MatrixView left_grad = rounds && factors.cut == 1 ? work.zeros(terms, m * k) : grads.left;
  const MatrixView right_grad = pitch == j ? grads.right : work.zeros(terms, n * pitch);
  const MatrixView held = work.matrix(block * n, k * j, dtype);
  const std::span scratch = work.scratch(rounds ? kScratchBytes / 4 : 0);
  for (int64_t begin = 0; begin < m; begin += block) {
    const int64_t count = std::min(block, m - begin);
    work.multiply(
        {batch.y_grad.some_columns(begin * n, count * n).transposed(), batch.x, held.some_rows(0, count * n)});
    // The same values, with a row for each entry of the left half and a column for each of the right's.
    const Index::Digit along_m{count, n * k * j}, along_k{k, j}, along_n{n, k * j}, along_j{j, 1};
    const MatrixView by_half =
        rounds ? Work(work).padded({held.data, dtype, Index::over({along_m, along_k, along_n}), Index::over({along_j})},
                                   count * k)
               : MatrixView{held.data, dtype, Index::over({along_m, along_k}), Index::over({along_n, along_j})};
    const auto add = [&](const MatrixView& a, const MatrixView& b, const MatrixView& c) {
      work.multiply({.a = a, .b = b, .c = c, .accumulate = true, .scratch = scratch});
    };
    add(right, by_half.transposed(), left_grad.some_columns(begin * k, count * k));
    add(left.some_columns(begin * k, count * k), by_half, right_grad);
  }
  if (left_grad != grads.left) work.copy(left_grad, grads.left, true);
  if (pitch > j)
    work.copy({right_grad.data, DType::f32, right_grad.rows, Index::over({{n, pitch}, {j, 1}})}, grads.right, true);
}

}  // namespace ttfuse::train
