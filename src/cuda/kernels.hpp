// The launchers. Each enqueues on the call's stream, with the right device current.
#pragma once

#include "plan/backend.hpp"
#include "plan/gpu_pack.hpp"

namespace ttfuse::cuda {

struct Job {
  const Plan& plan;
  const Operands& operands;
  const void* pack;
  const Call& call;

  [[nodiscard]] const PackLayout& layout() const { return *plan.pack; }  // NOLINT(bugprone-unchecked-optional-access)
  /// The packed values, after the header.
  [[nodiscard]] const std::byte* factors() const {
    return static_cast<const std::byte*>(pack) + pack_header_bytes(operands.dtype);
  }
  /// Null where the factors carry their own scale.
  [[nodiscard]] const PackScales* scales() const {
    return plan.pack && operands.dtype == DType::f16 ? static_cast<const PackScales*>(pack) : nullptr;
  }
  [[nodiscard]] int64_t in_features() const { return plan.factors.k * plan.factors.j; }
  [[nodiscard]] int64_t out_features() const { return plan.factors.m * plan.factors.n; }
};

void launch_pack(const Operands& operands, const PackLayout& layout, void* pack, Stream stream);
/// Adds the 8-bit copy to a 16-bit pack.
void launch_pack_codes(const PackLayout& layout, Format format, DType dtype, void* pack, Stream stream);
/// The products do not depend on each other, and have at most one 16-bit type among them.
void launch_multiply(std::span<const Product> products, Stream stream);
void launch_copy_rows(const RowCopy& copy, Stream stream);
void launch_pad_rows(const RowPadding& padding, Stream stream);
void launch_half_gradient_wgmma(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream);
void launch_half_gradient_mma_sync(const HalfGradientPlan& plan, const HalfGradientCall& call, Stream stream);

template <DType kType>
void launch_kron_wgmma(const Job& job);
template <DType kType>
void launch_kron_codes(const Job& job);
template <DType kType>
void launch_kron_mma_sync(const Job& job);
template <DType kType>
void launch_decode(const Job& job);
template <DType kType>
void launch_lowrank(const Job& job);
void launch_chain(const Job& job);
/// Writes W as out_features rows of `pitch` elements. Returns the scales that it lacks, if any: the pack's, or for a
/// rank on the device those that it writes to `room`.
const PackScales* launch_form_dense(const Job& job, void* dense, int64_t pitch, PackScales* room);
/// Writes y from `product`, which may be y itself, with `bias` and `residual`, if any, and the call's activation.
void launch_epilogue(const Job& job, const void* product, int64_t pitch, const void* bias, const void* residual);

}  // namespace ttfuse::cuda
