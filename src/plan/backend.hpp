#pragma once

#include <span>

#include "plan/cost_model.hpp"
#include "ttfuse/call.hpp"
#include "ttfuse/weights.hpp"

namespace ttfuse {

/// A layer's weights as a backend gets them.
struct Operands {
  std::span<const CoreView> cores;  ///< Whole, not sliced.
  DType core_dtype;                 ///< `dtype` or f32.
  DType dtype;                      ///< Of x, y and the bias.
  const void* bias;
};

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

  /// Aligned to Engine::kResidentAlignment.
  [[nodiscard]] virtual void* allocate(size_t bytes) const = 0;
  virtual void free(void* memory) const noexcept = 0;
  /// Copies between this device and the host, in either direction, and waits.
  virtual void copy(void* to, const void* from, size_t bytes) const = 0;
  /// Waits for the default stream.
  virtual void synchronize() const {}
  [[nodiscard]] virtual double time_us(const std::function<void(Stream)>& call) const = 0;
};

}  // namespace ttfuse
