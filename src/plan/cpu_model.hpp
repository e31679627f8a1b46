#pragma once

#include "plan/cost_model.hpp"

namespace ttfuse {

class CpuModel final : public CostModel {
 public:
  [[nodiscard]] uint64_t format_id() const override { return 0; }
  void for_each_pack(const Problem&, const Factoring&, Visitor<PackLayout>) const override {}
  void for_each_packed_plan(const Problem&, const Factoring&, const PackLayout&, Visitor<Plan>) const override {}
  void for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const override;
  [[nodiscard]] double pack_us(const Problem&, const PackLayout&) const override { return 0; }
};

}  // namespace ttfuse
