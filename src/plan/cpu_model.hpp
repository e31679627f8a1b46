#pragma once

#include "plan/cost_model.hpp"
#include "plan/cpu_layout.hpp"

namespace ttfuse {

/// The CPU's tactics. Times are for one thread, so a plan does not depend on how many will run it.
class CpuModel final : public CostModel {
 public:
  explicit CpuModel(const CpuTraits& traits) : traits_(traits) {}

  [[nodiscard]] uint64_t format_id() const override;
  void for_each_pack(const Problem& problem, const Factoring& factors, Visitor<PackLayout> visit) const override;
  void for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                            Visitor<Plan> visit) const override;
  void for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const override;
  [[nodiscard]] double pack_us(const Problem& problem, const PackLayout& pack) const override;
  [[nodiscard]] double multiply_us(DType dtype, int64_t rows, int64_t columns, int64_t depth) const override;

 private:
  [[nodiscard]] Plan rebuild_plan(const Problem& problem, const Factoring& factors) const;
  [[nodiscard]] double merge_cycles(const Problem& problem, const Factoring& factors) const;
  [[nodiscard]] double half_cycles(const Problem& problem, const Factoring& factors, Side side) const;

  CpuTraits traits_;
};

}  // namespace ttfuse
