#pragma once

#include "cuda/backend.hpp"
#include "ttfuse/device.hpp"
#include "ttfuse/engine.hpp"

namespace ttfuse {

/// Random weights and inputs on which the plans of one case are timed. On a GPU the weights are cold, as in a model.
class TunerBench {
 public:
  /// `modelled` is the cost model's plan, which sizes the measurements.
  TunerBench(const Engine& engine, const Plan& modelled, size_t workspace_bytes, int threads);

  /// One measurement of a call, in microseconds.
  [[nodiscard]] double time_us(const Plan& plan) const;

 private:
  const Engine& engine_;
  int calls_;
  std::vector<Buffer> residents_, inputs_, outputs_;
  Buffer workspace_, ranks_;
  Call call_;
  cuda::CallTimer timer_;
};

}  // namespace ttfuse
