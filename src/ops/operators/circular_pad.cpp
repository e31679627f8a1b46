#include "ops/kernels.hpp"
#include "ops/operators/built_in.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {

struct CircularPad final : Operator {
  Integers pads;  ///< Before and after each dimension, from the last one backwards.

  explicit CircularPad(const Attributes& attributes) : pads(attributes.get<Integers>("pads")) {
    require(pads.size() % 2 == 0 && pads.size() <= 2 * kMaxAxes, "pads is {}, expected up to {} pairs", pads, kMaxAxes);
  }

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override {
    const Dims& x = inputs[0].dims;
    Dims y = x;
    for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
      const size_t axis = x.size() - 1 - pair;
      if (pair >= x.size() || !can_pad(x[axis], pads[2 * pair], pads[2 * pair + 1]))
        fail(ErrorKind::invalid_argument, "x has shape {}, which leaves pads {} nothing to repeat", to_string(x), pads);
      y[axis] = x[axis] + pads[2 * pair] + pads[2 * pair + 1];
    }
    return {{inputs[0].type, y}};
  }

  /// Each is the threads of a block.
  [[nodiscard]] std::vector<int32_t> tactics(const Task& /*task*/) const override { return {256, 1024}; }

  void run(const Task& task) const override {
    const int threads = task.tactic == kDefaultTactic ? 256 : task.tactic;
    require(threads == 256 || threads == 1024, "the tactic is {}, expected 0, 256 or 1024", task.tactic);
    if (task.outputs[0].elements() == 0) return;
    const Padding padding(task.inputs[0].shape, pads);
    task.device.is_cuda() ? on_gpu::circular_pad(task, padding, threads) : on_cpu::circular_pad(task, padding);
  }
};

Definition define_circular_pad() {
  return {.space = "ttfuse",
          .name = "circular_pad",
          .version = "1",
          .inputs = {{"x"}},
          .outputs = {{"y"}},
          .attributes = {required<Integers>("pads")},
          .combinations = all_alike(2, {Type::f32, Type::f16}),
          .create = create<CircularPad>};
}

}  // namespace ttfuse::ops
