#pragma once

#include <span>

#include "plan/cost_model.hpp"
#include "plan/matrix.hpp"
#include "plan/rank_table.hpp"
#include "ttfuse/call.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse {

class ScaledGemmRunner;

/// A layer's weights as a backend gets them.
struct Operands {
  std::span<const CoreView> cores;  ///< Whole, not sliced.
  DType core_dtype;                 ///< `dtype` or f32.
  DType dtype;                      ///< Of x, y and the bias.
  const void* bias;
  /// For device-side ranks. The pack that comes with it is then the start of the resident bytes.
  const RankTable* rank_table = nullptr;
  const ScaledGemmRunner* scaled_gemm = nullptr;  ///< For plans that compute in NVFP4.
};

/// `count` tokens of a call that has an x_stride, from token `begin` on.
inline Call rows_of(Call call, int64_t begin, int64_t count, size_t element_bytes, int64_t out_features) {
  call.x = static_cast<const std::byte*>(call.x) + begin * call.x_stride * element_bytes;
  call.y = static_cast<std::byte*>(call.y) + begin * out_features * element_bytes;
  if (call.residual != nullptr)
    call.residual = static_cast<const std::byte*>(call.residual) + begin * out_features * element_bytes;
  if (call.rank_source == RankSource::per_token) call.device_ranks += begin;
  call.tokens = count;
  return call;
}

/// Carries out plans on one device. Arguments are checked before they get here.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const CostModel& cost_model() const = 0;

  /// Merges the halves of `layout` into `pack`. Does not allocate or synchronise.
  virtual void pack(const Operands& operands, const PackLayout& layout, void* pack, Stream stream,
                    int threads) const = 0;
  /// The call has tokens and an x_stride, and its workspace is the tactic's own. Does not allocate or synchronise.
  virtual void run(const Plan& plan, const Operands& operands, const void* pack, const Call& call) const = 0;
  /// No c is empty, or is read or written by another of the products. Does not synchronise.
  virtual void multiply(std::span<const Product> products, Stream stream, int threads) const = 0;
  /// Does not synchronise.
  virtual void copy_rows(const RowCopy& copy, Stream stream) const = 0;
  /// These two are for GPUs alone.
  virtual void pad_rows(const RowPadding& /*padding*/, Stream /*stream*/) const {}
  virtual void half_gradient(const HalfGradientPlan& /*plan*/, const HalfGradientCall& /*call*/,
                             Stream /*stream*/) const {}

  /// Aligned to Engine::kResidentAlignment.
  [[nodiscard]] virtual void* allocate(size_t bytes) const = 0;
  virtual void free(void* memory) const noexcept = 0;
  /// Copies between this device and the host, in either direction, and waits.
  virtual void copy(void* to, const void* from, size_t bytes) const = 0;
  /// Waits for the default stream.
  void synchronize() const { synchronize(nullptr); }
  virtual void synchronize(Stream /*stream*/) const {}
  [[nodiscard]] virtual double time_us(const std::function<void(Stream)>& call) const = 0;
};

}  // namespace ttfuse
