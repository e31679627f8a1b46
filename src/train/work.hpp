#pragma once

#include <utility>

#include "runtime/buffer_checks.hpp"
#include "train/product_queue.hpp"
#include "tt/integer.hpp"
#include "ttfuse/backward.hpp"

namespace ttfuse::train {

/// The 16-bit values that a GPU loads at once.
inline constexpr int64_t kPiece = 8;

/// Hands out a call's workspace and runs its steps. A rehearsal skips the steps, so that one routine both sizes the
/// workspace and uses it. What a copy takes is free again when that copy ends.
class Work {
 public:
  /// With no queue, this is a rehearsal.
  Work(const Backend& backend, const BackwardCall& call, ProductQueue* queue, size_t& peak_bytes)
      : backend_(backend), call_(call), queue_(queue), peak_bytes_(peak_bytes) {}

  /// Null in a rehearsal.
  void* take(size_t bytes) {
    const size_t offset = std::exchange(used_bytes_, used_bytes_ + round_up(bytes, Engine::kResidentAlignment));
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    if (queue_ == nullptr) return nullptr;
    // Another thread's tuning may have changed a plan since the rehearsal.
    check_workspace(call_.workspace, call_.workspace_bytes, used_bytes_);
    return static_cast<std::byte*>(call_.workspace) + offset;
  }

  std::span<std::byte> scratch(size_t bytes) {
    auto* begin = static_cast<std::byte*>(take(bytes));
    return {begin, begin == nullptr ? 0 : bytes};
  }

  MatrixView matrix(int64_t rows, int64_t columns, DType dtype = DType::f32) {
    return MatrixView::row_major(take(rows * columns * size_of(dtype)), dtype, rows, columns);
  }

  void multiply(const Product& product) const {
    if (queue_ != nullptr && product.c.rows.count() > 0) queue_->add(product);
  }

  void copy_rows(const RowCopy& copy) const {
    if (catch_up()) backend_.copy_rows(copy, call_.stream);
  }

  /// On a GPU: `short_rows`, each made up to whole pieces with zeros, and joined into `rows` longer ones.
  MatrixView padded(const MatrixView& short_rows, int64_t rows) {
    const int64_t values = short_rows.rows.count() * round_up(short_rows.columns.count(), kPiece);
    const MatrixView to = matrix(rows, values / rows, short_rows.dtype);
    if (catch_up()) backend_.pad_rows({short_rows, to.row(0)}, call_.stream);
    return to;
  }

  void half_gradient(const HalfGradientPlan& plan, const HalfGradientCall& call) const {
    if (catch_up()) backend_.half_gradient(plan, call, call_.stream);
  }

  void copy(const MatrixView& from, const MatrixView& to, bool accumulate = false) const {
    multiply(Product::copy(from, to, accumulate));
  }

  void clear(const MatrixView& matrix) const {
    multiply({MatrixView::ones(matrix.rows.count(), 0), MatrixView::ones(0, matrix.columns.count()), matrix});
  }

  MatrixView zeros(int64_t rows, int64_t columns) {
    const MatrixView taken = matrix(rows, columns);
    clear(taken);
    return taken;
  }

  /// `matrix` itself if it has that type and packed rows, or else such a copy.
  MatrixView packed(const MatrixView& matrix, DType dtype) {
    const bool is_packed =
        matrix == MatrixView::row_major(matrix.data, dtype, matrix.rows.count(), matrix.columns.count());
    if (is_packed) return matrix;
    const MatrixView to = this->matrix(matrix.rows.count(), matrix.columns.count(), dtype);
    copy(matrix, to);
    return to;
  }

  /// The forward pass of a layer, between packed matrices.
  void apply(const Engine& engine, const Weights& weights, int64_t rank, const MatrixView& x,
             const MatrixView& y) const {
    const Plan plan = engine.plan(x.rows.count(), rank);
    void* workspace = Work(*this).take(plan.workspace_bytes);
    if (!catch_up()) return;
    engine.run(plan, weights,
               {.x = x.data,
                .y = const_cast<void*>(y.data),
                .tokens = x.rows.count(),
                .rank = rank,
                .workspace = workspace,
                .workspace_bytes = plan.workspace_bytes,
                .stream = call_.stream,
                .threads = call_.threads});
  }

 private:
  /// Runs the products held back. False in a rehearsal.
  [[nodiscard]] bool catch_up() const {
    if (queue_ != nullptr) queue_->flush();
    return queue_ != nullptr;
  }

  const Backend& backend_;
  const BackwardCall& call_;
  ProductQueue* queue_;
  size_t used_bytes_ = 0;
  size_t& peak_bytes_;
};

/// An engine for cores that are read afresh on every call.
inline Engine borrowing_engine(Shape shape, DType dtype, Device device) {
  return {{std::move(shape), dtype}, {.device = device, .max_resident_bytes = 0}};
}

/// W's transpose is the train of the transposed cores.
inline Weights transposed(Weights weights) {
  for (CoreView& core : weights.cores) {
    std::swap(core.shape.out_mode, core.shape.in_mode);
    std::swap(core.strides[1], core.strides[2]);
  }
  weights.bias = nullptr;
  return weights;
}

}  // namespace ttfuse::train
