#pragma once

#include "ttfuse/device.hpp"
#include "ttfuse/engine.hpp"

namespace ttfuse {

/// A prepared layer. It owns a copy of its cores and their packs, and is safe to run from many threads.
class Layer {
 public:
  /// `weights` may be on any device, and are not needed afterwards.
  explicit Layer(const Weights& weights, const Options& options = {});

  /// Its shape, type and size, and its plans.
  [[nodiscard]] const Engine& engine() const { return engine_; }

  /// Runs the fastest plan that fits the call's workspace. Does not allocate or synchronise.
  void run(const Call& call) const { run(engine_.plan(call), call); }
  /// Runs a plan made for the call's tokens and rank.
  void run(const Plan& plan, const Call& call) const { engine_.run(plan, resident_.data(), call); }

 private:
  Engine engine_;
  Buffer resident_;
};

}  // namespace ttfuse
