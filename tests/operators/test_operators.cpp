// Operators for the CPU that use the parts of the kit which the built-in ones do not.
#include <algorithm>

#include "ttfuse/ops/registry.hpp"

namespace ttfuse::ops {
namespace {

/// Zeros, whose dimensions are each operation on those of a matrix.
struct Formulas final : Operator {
  explicit Formulas(const Attributes& /*attributes*/) {}

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override {
    const Dim& a = inputs[0].dims.at(0);
    const Dim& b = inputs[0].dims.at(1);
    return {{Type::i32, {a + b, 20 - a, a * b, floor_div(a, b), ceil_div(a, b)}},
            {Type::i32, {min(a, b), max(a, b), equal(a, b), less(a, b)}}};
  }

  void run(const Task& task) const override {
    for (const View& output : task.outputs) std::fill_n(output.as<int32_t>(), output.elements(), 0);
  }
};

/// Adds 1 to the first element of x in place, and returns its attributes as numbers.
struct Echo final : Operator {
  std::vector<float> values;

  explicit Echo(const Attributes& attributes) {
    const auto append = [&](const auto& list) { values.insert(values.end(), list.begin(), list.end()); };
    append(Reals{static_cast<double>(attributes.get<int64_t>("integer")), attributes.get<double>("real")});
    append(attributes.get<std::string>("text"));
    append(attributes.get<Integers>("integers"));
    append(attributes.get<Reals>("reals"));
  }

  [[nodiscard]] Descriptions outputs(const Descriptions& inputs) const override {
    return {inputs[0], {Type::f32, {std::ssize(values)}}};
  }

  void run(const Task& task) const override {
    if (task.inputs[0].elements() == 0) throw 0;  // NOLINT(hicpp-exception-baseclass): no adapter may let it through.
    *task.outputs[0].as<float>() += 1;
    std::ranges::copy(values, task.outputs[1].as<float>());
  }
};

}  // namespace

Definition define_formulas() {
  return {.space = "kit_test",
          .name = "formulas",
          .version = "1",
          .inputs = {{"x"}},
          .outputs = {{"arithmetic"}, {"comparisons"}},
          .combinations = {{{Type::f32}, {Type::i32}, {Type::i32}}},
          .create = create<Formulas>};
}

Definition define_echo() {
  return {.space = "kit_test",
          .name = "echo",
          .version = "1",
          .inputs = {{"x"}},
          .outputs = {{"same", 0}, {"values"}},
          .attributes = {with_default<int64_t>("integer", -3), with_default<double>("real", 2),
                         with_default<std::string>("text", "a\""), with_default<Integers>("integers", {4, 5}),
                         with_default<Reals>("reals", {1, 0.5})},
          .combinations = all_alike(3, {Type::f32}),
          .create = create<Echo>};
}

}  // namespace ttfuse::ops

TTFUSE_OPERATORS(ttfuse::ops::define_formulas(), ttfuse::ops::define_echo())
