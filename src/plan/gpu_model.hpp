#pragma once

#include "plan/cost_model.hpp"
#include "plan/gpu_calibration.hpp"
#include "plan/gpu_traits.hpp"

namespace ttfuse {

class GpuModel final : public CostModel {
 public:
  explicit GpuModel(const GpuTraits& traits, const GpuCalibration& calibration = {})
      : gpu_(traits), fit_(calibration) {}

  [[nodiscard]] const GpuTraits& traits() const { return gpu_; }

  [[nodiscard]] uint64_t format_id() const override { return 1; }
  [[nodiscard]] bool needs_rank_tables() const override { return true; }
  void for_each_pack(const Problem& problem, const Factoring& factors, Visitor<PackLayout> visit) const override;
  void for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                            Visitor<Plan> visit) const override;
  void for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const override;
  [[nodiscard]] double pack_us(const Problem& problem, const PackLayout& pack) const override;
  [[nodiscard]] double multiply_us(DType dtype, int64_t rows, int64_t columns, int64_t depth) const override;
  [[nodiscard]] double strided_multiply_us(int64_t rows, int64_t columns, int64_t depth) const override;
  [[nodiscard]] std::optional<HalfGradientPlan> plan_half_gradient(const HalfGradientCase& of) const override;

 private:
  GpuTraits gpu_;
  GpuCalibration fit_;
};

}  // namespace ttfuse
