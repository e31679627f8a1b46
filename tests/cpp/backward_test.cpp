// The backward pass through the C++ API. tests/python/test_backward.py has the random layers.
#include "ttfuse/backward.hpp"

#include <cmath>
#include <numeric>

#include "expect_error.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(Gradients);

struct Step {
  TestLayer layer;
  int64_t tokens;
  Values x, y_grad;

  Step(std::mt19937& random, const Shape& shape, DType dtype, int64_t count)
      : layer(random, shape, dtype, false),
        tokens(count),
        x(random_values(random, count * shape.in_features(), dtype)),
        y_grad(random_values(random, count * shape.out_features(), dtype)) {}

  /// Those of the cores, then of x and the bias.
  [[nodiscard]] std::vector<Values> gradients(Device device, int64_t rank, int threads = 0) const {
    std::vector<Array> held, results;
    const Weights weights = layer.weights(device, held);
    const auto result = [&](size_t count) {
      return results.emplace_back(Values(count, NAN), layer.dtype, device).data();
    };
    std::vector<void*> core_grads;
    std::ranges::transform(layer.cores, std::back_inserter(core_grads), result, &Values::size);
    const Array input(x, layer.dtype, device, 1), upstream(y_grad, layer.dtype, device, 1);
    BackwardCall call{.x = input.data(),
                      .y_grad = upstream.data(),
                      .tokens = tokens,
                      .rank = rank,
                      .x_grad = result(x.size()),
                      .core_grads = core_grads,
                      .bias_grad = result(layer.shape.out_features()),
                      .threads = threads};
    const Backward backward({layer.shape, layer.dtype}, device);
    Buffer workspace(device, backward.workspace_bytes(weights, call));
    workspace.upload(std::vector<char>(workspace.size(), -1).data());
    call.workspace = workspace.data();
    call.workspace_bytes = workspace.size();
    backward.run(weights, call);
    std::vector<Values> values;
    std::ranges::transform(results, std::back_inserter(values), &Array::read);
    return values;
  }

  /// y is linear in each core, so an entry's gradient is the loss of the layer with that entry alone at 1.
  [[nodiscard]] Values expected_core_gradient(size_t core, int64_t rank) const {
    TestLayer probe = layer;
    Values gradient;
    for (double& entry : probe.cores[core]) {
      std::ranges::fill(probe.cores[core], 0);
      entry = 1;
      gradient.push_back(std::transform_reduce(y_grad.begin(), y_grad.end(), probe.expected(x, rank).begin(), 0.0));
    }
    return gradient;
  }
};

TEST_P(Gradients, CoresMatchTheDenseProduct) {
  std::mt19937 random(3);
  for (const DType dtype : kDTypes) {
    const Step step(random, shape_of({4, 3, 5}, {3, 2, 7}, {3, 5}), dtype, 21);
    for (const int64_t rank : {int64_t{2}, kFullRank}) {
      const std::vector<Values> found = step.gradients(GetParam(), rank);
      for (size_t core = 0; core < step.layer.cores.size(); ++core)
        EXPECT_LT(relative_error(found[core], step.expected_core_gradient(core, rank)), tolerance(dtype));
    }
  }
}

// Wide enough that a GPU reads x and y_grad in place.
TEST_P(Gradients, SixteenBitsAgreeWithFloat) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    std::mt19937 random(6);
    Step step(random, shape_of({70, 72}, {50, 136}, {3}), dtype, 150);
    const std::vector<Values> found = step.gradients(GetParam(), kFullRank);
    step.layer.dtype = DType::f32;
    const std::vector<Values> expected = step.gradients(Device::cpu(), kFullRank);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_LT(relative_error(found[i], expected[i]), tolerance(dtype)) << i;
  }
}

TEST_P(Gradients, BitsDoNotDependOnTheRunOrTheThreads) {
  std::mt19937 random(4);
  for (const auto& [bond, dtype] : {std::pair{3, DType::f32}, {40, DType::f32}, {3, DType::bf16}}) {
    const Step step(random, shape_of({4, 6, 32}, {5, 7, 24}, {4, bond}), dtype, 700);
    const std::vector<Values> alone = step.gradients(GetParam(), kFullRank, 1);
    for (const int threads : {2, 5}) EXPECT_TRUE(step.gradients(GetParam(), kFullRank, threads) == alone) << threads;
  }
}

TEST(GradientErrors, NameTheCause) {
  std::mt19937 random(5);
  const TestLayer layer(random, shape_of({2, 3}, {2, 2}, {2}), DType::f32);
  std::vector<Array> held;
  const Weights weights = layer.weights(Device::cpu(), held);
  const Backward backward({layer.shape});
  std::array<float, 16> values{};
  const std::array<void*, 2> core_grads{values.data(), values.data()};
  const auto expect = [&](const BackwardCall& call, const std::string& message) {
    expect_error([&] { backward.run(weights, call); }, message);
  };
  expect({.tokens = 1}, "y_grad is a null pointer");
  expect({.y_grad = values.data(), .tokens = 1, .core_grads = core_grads}, "x is a null pointer");
  expect({.core_grads = std::span(core_grads).first(1)}, "there are 1 core_grads, expected none or 2");
  expect({.x = values.data(), .y_grad = values.data(), .tokens = 1, .core_grads = core_grads},
         "the workspace has 0 bytes");
  expect({.rank = 0}, "the active rank is 0");
}

}  // namespace
}  // namespace ttfuse::test
