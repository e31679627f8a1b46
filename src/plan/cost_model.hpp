#pragma once

#include <functional>
#include <optional>

#include "plan/half_gradient.hpp"
#include "ttfuse/plan.hpp"
#include "ttfuse/shape.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// Pass std::ref(lambda): std::function never allocates for that, and planning may happen inside a run.
template <class T>
using Visitor = std::function<void(const T&)>;

/// What is to be run.
struct Problem {
  const Shape& shape;
  DType dtype;
  int64_t rank;
  int64_t tokens;
  /// The cores are known to be contiguous and of `dtype`.
  bool has_plain_cores = false;
  RankSource rank_source = RankSource::host;
  /// A model may leave out plans that it knows to be slower than this.
  double ceiling_us = std::numeric_limits<double>::infinity();
  /// An 8-bit format that plans may multiply in.
  std::optional<Format> compute = {};
};

/// What one kind of device can do, and how fast. It lists ways to run a cut; the planner chooses among them.
/// A model sets a plan's tactic, factors, tiling, flops, predicted_us, smem_bytes and the tactic's own workspace_bytes.
class CostModel {
 public:
  virtual ~CostModel() = default;

  /// Names the pack formats. It changes whenever the bytes of a given PackLayout would.
  [[nodiscard]] virtual uint64_t format_id() const = 0;
  /// Whether device-side ranks are out of the host's reach, so that kernels must look their packs up in a table.
  [[nodiscard]] virtual bool needs_rank_tables() const { return false; }
  /// The ways to pack a cut. They do not depend on the tokens.
  virtual void for_each_pack(const Problem& problem, const Factoring& factors, Visitor<PackLayout> visit) const = 0;
  /// The ways to run the first `factors.terms` terms of a pack.
  virtual void for_each_packed_plan(const Problem& problem, const Factoring& factors, const PackLayout& pack,
                                    Visitor<Plan> visit) const = 0;
  /// The ways to run a cut from the cores. Over all cuts, every layer has one that needs no workspace.
  virtual void for_each_unpacked_plan(const Problem& problem, const Factoring& factors, Visitor<Plan> visit) const = 0;
  /// The time to merge and pack on a call.
  [[nodiscard]] virtual double pack_us(const Problem& problem, const PackLayout& pack) const = 0;
  /// The time of Backend::multiply, on operands of `dtype`.
  [[nodiscard]] virtual double multiply_us(DType dtype, int64_t rows, int64_t columns, int64_t depth) const = 0;
  /// The same for operands that no library takes: of mixed types, or with rows that run over several axes.
  [[nodiscard]] virtual double strided_multiply_us(int64_t rows, int64_t columns, int64_t depth) const {
    return multiply_us(DType::f32, rows, columns, depth);
  }
  /// None where the device has no kernel of its own for the case.
  [[nodiscard]] virtual std::optional<HalfGradientPlan> plan_half_gradient(const HalfGradientCase& /*of*/) const {
    return {};
  }
};

}  // namespace ttfuse
