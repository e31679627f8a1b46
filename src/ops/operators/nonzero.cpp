#include "ops/kernels.hpp"
#include "ops/operators/built_in.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {

struct Nonzero final : Operator {
  explicit Nonzero(const Attributes& /*attributes*/) {}

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override {
    const Dims& x = inputs[0].dims;
    const Dim elements = product(x);
    if (x.size() > kMaxAxes || !may_hold(less(elements, int64_t{1} << 31))) {
      fail(ErrorKind::invalid_argument, "x has shape {}, expected at most {} dimensions and fewer than 2^31 elements",
           to_string(x), kMaxAxes);
    }
    const Dim count = Dim::counted(1, floor_div(elements, 2), elements);
    return {{Type::i32, {count, std::ssize(x)}}, {Type::i64, {}}};
  }

  [[nodiscard]] size_t workspace_bytes(const Task& task) const override {
    return Marks::bytes(task.inputs[0].elements());
  }

  void run(const Task& task) const override { task.device.is_cuda() ? on_gpu::nonzero(task) : on_cpu::nonzero(task); }
};

Definition define_nonzero() {
  return {.space = "ttfuse",
          .name = "nonzero",
          .version = "1",
          .inputs = {{"x"}},
          .outputs = {{"indices"}, {.name = "count", .announced = true}},
          .combinations = {{{Type::f32}, {Type::i32}, {Type::i64}}, {{Type::f16}, {Type::i32}, {Type::i64}}},
          .create = create<Nonzero>};
}

}  // namespace ttfuse::ops
