#include "ops/kernels.hpp"
#include "ops/operators/built_in.hpp"
#include "tt/check.hpp"

namespace ttfuse::ops {

struct AddScalar final : Operator {
  float value;
  int64_t block_size;

  explicit AddScalar(const Attributes& attributes)
      : value(static_cast<float>(attributes.get<double>("value"))), block_size(attributes.get<int64_t>("block_size")) {
    require(block_size >= 1 && block_size <= 1024, "block_size is {}, expected 1 to 1024", block_size);
  }

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override { return inputs; }

  void run(const Task& task) const override {
    if (task.device.is_cuda()) return on_gpu::add_scalar(task, value, static_cast<int>(block_size));
    on_cpu::add_scalar(task, value);
  }
};

Definition define_add_scalar() {
  return {.space = "ttfuse",
          .name = "add_scalar",
          .version = "1",
          .inputs = {{"x"}},
          .outputs = {{"y"}},
          .attributes = {required<double>("value"), with_default<int64_t>("block_size", 256)},
          .combinations = all_alike(2, {Type::f32, Type::f16}, {Layout::linear, Layout::channels_last}),
          .create = create<AddScalar>};
}

Definition define_add_scalar_in_place() {
  Definition definition = define_add_scalar();
  definition.name = "add_scalar_";
  definition.outputs[0].aliased_input = 0;
  return definition;
}

}  // namespace ttfuse::ops
