#include "ttfuse/backward.hpp"

#include <map>

#include "runtime/backends.hpp"
#include "runtime/buffer_checks.hpp"
#include "train/core_gradients.hpp"
#include "tt/check.hpp"

namespace ttfuse {

using train::Batch;
using train::Work;

namespace {

/// Tokens of one rank that are copied together. Merging the cores again for each such batch costs little.
constexpr size_t gathered_rows(Device device) { return device.is_cuda() ? 1024 : 256; }

/// FP32 sums over all the batches of a call.
struct Sums {
  std::vector<CoreView> cores;
  std::optional<MatrixView> bias;
};

MatrixView gathered(Work& work, const MatrixView& from, std::span<const int64_t> rows) {
  const MatrixView to = work.matrix(std::ssize(rows), from.columns.count(), from.dtype);
  if (from.data != nullptr) work.copy_rows({from, to, rows, true});
  return to;
}

/// Packed rows are first added as rows 16 times as long, which gives a GPU enough columns to share out.
void add_rows(Work& work, const MatrixView& matrix, const MatrixView& sum) {
  constexpr int64_t kFolds = 16;
  const auto add = [&](const MatrixView& rows, const MatrixView& to, bool accumulate) {
    work.multiply({MatrixView::ones(1, rows.rows.count()), rows, to, accumulate});
  };
  const int64_t columns = matrix.columns.count();
  const int64_t long_rows = matrix.rows.count() / kFolds;
  if (long_rows < kFolds) return add(matrix, sum, true);
  const MatrixView folded = work.matrix(1, kFolds * columns);
  add(MatrixView::row_major(matrix.data, matrix.dtype, long_rows, kFolds * columns), folded, false);
  add(matrix.some_rows(kFolds * long_rows, matrix.rows.count() % kFolds), sum, true);
  add(MatrixView::row_major(folded.data, folded.dtype, kFolds, columns), sum, true);
}

LayerSpec checked(LayerSpec spec) {
  require(spec.core_dtype != DType::f64, "the cores have dtype float64, expected float32, float16 or bfloat16");
  return spec;
}

}  // namespace

struct Backward::State {
  LayerSpec spec;
  const Backend& backend;
  Engine transposed;
  train::CoreGradients core_gradients;

  State(LayerSpec layer, Device device)
      : spec(checked(std::move(layer))),
        backend(backend_of(device)),
        transposed(train::borrowing_engine(spec.shape.transposed(), spec.core_dtype, device)),
        core_gradients(spec.shape, spec.core_dtype, device, backend.cost_model()) {}

  void check(const Weights& weights, const BackwardCall& call) const {
    check_weights(weights, spec.shape, spec.core_dtype, transposed.device());
    require(call.tokens >= 0, "there are {} tokens, expected at least 0", call.tokens);
    require(call.core_grads.empty() || call.core_grads.size() == weights.cores.size(),
            "there are {} core_grads, expected none or {}, one for each core", call.core_grads.size(),
            weights.cores.size());
    const size_t element = size_of(spec.core_dtype);
    for (const void* core_grad : call.core_grads) check_buffer("one of core_grads", core_grad, element);
    if (call.tokens == 0) return;
    check_buffer("y_grad", call.y_grad, element);
    check_ranks(call.rank_source, call.device_ranks);
    if (!call.core_grads.empty())
      check_x(spec.shape, spec.core_dtype, call.x, call.x_stride == 0 ? spec.shape.in_features() : call.x_stride);
  }

  /// Returns the workspace that it uses. With no queue it only rehearses.
  size_t run(const Weights& weights, const BackwardCall& call, train::ProductQueue* queue) const {
    size_t peak_bytes = 0;
    Work work(backend, call, queue, peak_bytes);
    const DType dtype = spec.core_dtype;
    // Each sum and its result, which for FP32 are the same.
    std::vector<std::pair<MatrixView, MatrixView>> results;
    const auto sum_for = [&](void* gradient, int64_t count) {
      const MatrixView result = MatrixView::row_major(gradient, dtype, 1, count);
      const MatrixView sum = dtype == DType::f32 ? result : work.matrix(1, count);
      work.clear(sum);
      return results.emplace_back(sum, result).first;
    };
    Sums sums;
    for (size_t k = 0; k < call.core_grads.size(); ++k) {
      const CoreShape& core = spec.shape.cores()[k];
      sums.cores.push_back(CoreView::contiguous(sum_for(call.core_grads[k], core.elements()).data, core));
    }
    if (call.bias_grad != nullptr) sums.bias = sum_for(call.bias_grad, spec.shape.out_features());

    const void* x = sums.cores.empty() ? nullptr : call.x;
    const Batch all{call.rank, MatrixView::row_major(x, dtype, call.tokens, spec.shape.in_features(), call.x_stride),
                    MatrixView::row_major(call.y_grad, dtype, call.tokens, spec.shape.out_features())};
    std::optional<MatrixView> x_grad;
    if (call.x_grad != nullptr)
      x_grad = MatrixView::row_major(call.x_grad, dtype, call.tokens, spec.shape.in_features());
    if (call.rank_source == RankSource::host) {
      add(work, weights, all, x_grad, sums);
    } else {
      add_by_rank(work, weights, tokens_by_rank(call), all, x_grad, sums);
    }

    for (const auto& [sum, result] : results) {
      if (sum != result) work.copy(sum, result);
    }
    return peak_bytes;
  }

  void add(Work work, const Weights& weights, Batch batch, const std::optional<MatrixView>& x_grad,
           const Sums& sums) const {
    batch.rank = spec.shape.active_rank(batch.rank, spec.ranks);
    const int64_t tokens = batch.y_grad.rows.count();
    if (tokens == 0) return;
    if (sums.bias) add_rows(work, batch.y_grad, *sums.bias);
    const bool has_x_grad = !sums.cores.empty() && core_gradients.add(work, weights.cores, batch, sums.cores, x_grad);
    if (x_grad && !has_x_grad) work.apply(transposed, train::transposed(weights), batch.rank, batch.y_grad, *x_grad);
  }

  /// Leaves out the tokens whose rank is not allowed.
  [[nodiscard]] std::map<int64_t, std::vector<int64_t>> tokens_by_rank(const BackwardCall& call) const {
    std::map<int64_t, std::vector<int64_t>> groups;
    if (call.tokens == 0) return groups;
    std::vector<int32_t> ranks(call.rank_source == RankSource::per_token ? call.tokens : 1);
    backend.synchronize(call.stream);
    backend.copy(ranks.data(), call.device_ranks, ranks.size() * sizeof(int32_t));
    for (int64_t token = 0; token < call.tokens; ++token) {
      const int64_t rank = ranks[token % ranks.size()];
      if (spec.shape.allows(rank, spec.ranks)) groups[spec.shape.active_rank(rank)].push_back(token);
    }
    return groups;
  }

  void add_by_rank(const Work& work, const Weights& weights, const std::map<int64_t, std::vector<int64_t>>& groups,
                   const Batch& all, const std::optional<MatrixView>& x_grad, const Sums& sums) const {
    if (x_grad) work.clear(*x_grad);
    const size_t most_rows = gathered_rows(transposed.device());
    for (const auto& [rank, tokens] : groups) {
      if (std::ssize(tokens) == all.y_grad.rows.count())
        return add(work, weights, {rank, all.x, all.y_grad}, x_grad, sums);
      for (size_t begin = 0; begin < tokens.size(); begin += most_rows) {
        const auto rows = std::span(tokens).subspan(begin, std::min(most_rows, tokens.size() - begin));
        Work batch_work = work;
        const Batch batch{rank, gathered(batch_work, all.x, rows), gathered(batch_work, all.y_grad, rows)};
        std::optional<MatrixView> part;
        if (x_grad) part = batch_work.matrix(std::ssize(rows), spec.shape.in_features(), spec.core_dtype);
        add(batch_work, weights, batch, part, sums);
        if (x_grad && part) work.copy_rows({*part, *x_grad, rows, false});
      }
    }
  }
};

Backward::Backward(LayerSpec spec, Device device) : state_(std::make_shared<State>(std::move(spec), device)) {}

size_t Backward::workspace_bytes(const Weights& weights, const BackwardCall& call) const {
  state_->check(weights, call);
  return state_->run(weights, call, nullptr);
}

void Backward::run(const Weights& weights, const BackwardCall& call) const {
  check_workspace(call.workspace, call.workspace_bytes, workspace_bytes(weights, call));
  train::ProductQueue queue(state_->backend, call.stream, call.threads);
  state_->run(weights, call, &queue);
  queue.flush();
}

}  // namespace ttfuse
