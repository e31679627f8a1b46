// Every tactic against the dense float64 product, on seeded random layers.
#include <cmath>

#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(Property);

constexpr size_t kMostWorkspace = size_t{48} << 20;

/// Mostly small and awkward, up to 12 cores, with at most `most_weights` in W.
Shape random_shape(std::mt19937& random, int64_t most_weights) {
  const int count = pick(random, {1, 2, 2, 2, 3, 3, 3, 4, 5, 12});
  for (;;) {
    Sizes in_modes, out_modes, bonds;
    int64_t weights = 1;
    for (int k = 0; k < count; ++k) {
      for (Sizes* modes : {&in_modes, &out_modes}) {
        modes->push_back(count > 4 ? pick(random, {1, 1, 2, 3}) : pick(random, {1, 2, 3, 4, 7, 8, 12, 16, 43, 64, 86}));
        weights *= modes->back();
      }
      if (k > 0) bonds.push_back(pick(random, {1, 2, 3, 5, 8, 16, 19}));
    }
    if (weights <= most_weights) return shape_of(in_modes, out_modes, bonds);
  }
}

double activated(Activation activation, double value) {
  if (activation == Activation::relu) return std::max(value, 0.0);
  if (activation == Activation::gelu) return value * std::erfc(-value / std::sqrt(2.0)) / 2;
  return activation == Activation::silu ? value / (1 + std::exp(-value)) : value;
}

/// Views, a residual and an activation are drawn at random when `is_dressed`.
void check_plans(std::mt19937& random, const TestLayer& source, Device device, int64_t tokens, int64_t rank,
                 bool is_dressed, size_t most_plans) {
  const int64_t width = source.shape.in_features();
  const auto draw = [&](std::initializer_list<int> choices) { return is_dressed ? pick(random, choices) : 0; };
  const int64_t stride = width + draw({0, 0, 1, 2, 8});
  const auto activation = static_cast<Activation>(draw({0, 0, 0, 1, 2, 3}));
  const int residual_kind = draw({0, 0, 1, 2});  // None, separate, or y itself.

  const Values x = random_values(random, tokens * width, source.dtype);
  Values spaced(tokens * stride, NAN);
  for (int64_t t = 0; t < tokens; ++t) std::copy_n(&x[t * width], width, &spaced[t * stride]);
  Values expected = source.expected(x, rank);
  const Values residual = random_values(random, std::ssize(expected), source.dtype, 0.1);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = activated(activation, expected[i] + (residual_kind > 0 ? residual[i] : 0));

  const Layer layer = source.prepare({.device = device});
  const Array input(spaced, source.dtype, device, draw({0, 0, 1, 2, 4}));
  const Array separate(residual, source.dtype, device, draw({0, 1}));
  const Values initial = residual_kind == 2 ? residual : Values(expected.size(), NAN);
  const std::vector<Plan> plans = varied_plans(random, layer.engine().plans(tokens, rank, kMostWorkspace), most_plans);
  const size_t workspace_bytes = std::ranges::max(plans, {}, &Plan::workspace_bytes).workspace_bytes;
  Buffer workspace(device, workspace_bytes);
  workspace.upload(std::vector<char>(workspace_bytes, -1).data());
  for (const Plan& plan : plans) {
    const Array output(initial, source.dtype, device, draw({0, 0, 0, 1, 4}));
    layer.run(plan, {.x = input.data(),
                     .y = output.data(),
                     .tokens = tokens,
                     .rank = rank,
                     .x_stride = stride,
                     .activation = activation,
                     .residual = std::array<void*, 3>{nullptr, separate.data(), output.data()}.at(residual_kind),
                     .workspace = workspace.data(),
                     .workspace_bytes = workspace.size()});
    ASSERT_LT(relative_error(output.read(), expected), tolerance(source.dtype))
        << to_string(source.shape) << ", " << to_string(source.dtype) << "\n"
        << to_string(plan);
  }
}

TEST_P(Property, RandomLayersMatchTheDenseProduct) {
  for (int seed = 0; seed < 150 && !HasFatalFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const TestLayer layer(random, random_shape(random, 200'000), kDTypes.at(seed % 3), random() % 2 == 0);
    // A relative error over a handful of values could be anything.
    const int64_t tokens = std::max<int64_t>(pick(random, {1, 2, 3, 17, 70}), 1 + 128 / layer.shape.out_features());
    check_plans(random, layer, GetParam(), tokens, pick<int64_t>(random, {1, 2, 3, 7, kFullRank, kFullRank}), true, 3);
  }
}

/// Several passes a block, terms that must stream, and every tile.
TEST_P(Property, EveryTileMatchesTheDenseProduct) {
  std::mt19937 random(1);
  for (const DType dtype : kDTypes) {
    for (const Shape& shape : {shape_of({184, 24}, {152, 16}, {3}), shape_of({160, 80}, {8, 21}, {3}),
                               shape_of({21, 125}, {5, 149}, {2}), shape_of({24, 96}, {24, 168}, {2})}) {
      check_plans(random, TestLayer(random, shape, dtype), GetParam(), 9, kFullRank, true,
                  GetParam().is_cuda() ? 200 : 2);
    }
    const TestLayer streamed(random, shape_of({8, 184}, {120, 3}, {37}), dtype, dtype == DType::f16);
    check_plans(random, streamed, GetParam(), 9, kFullRank, false, 100);
    const TestLayer narrow(random, shape_of({2, 192}, {72, 2}, {35}), dtype, dtype != DType::f16);
    check_plans(random, narrow, GetParam(), 2500, kFullRank, false, 8);
  }
}

/// Rows of y that are aligned to two values or to one, with enough terms for the largest cluster.
TEST_P(Property, RaggedRowsTakeEveryEpilogue) {
  std::mt19937 random(4);
  for (int round = 0; round < 18; ++round) {
    const Shape shape = shape_of({16, 32}, round % 2 == 0 ? Sizes{70, 86} : Sizes{43, 151}, {9});
    check_plans(random, TestLayer(random, shape, kDTypes.at(round % 3), round % 5 != 0), GetParam(), 3, kFullRank, true,
                GetParam().is_cuda() ? 60 : 1);
  }
}

TEST_P(Property, UnusualLayersMatchTheDenseProduct) {
  std::mt19937 random(2);
  const std::vector<Shape> shapes{
      shape_of({771, 1}, {1, 515}, {300}),  // A wide low-rank layer.
      shape_of({1, 1024}, {200, 1}, {30}),  // Output, then input.
      shape_of({12, 8, 8, 1, 1}, {1, 1, 1, 12, 16}, {12, 30, 30, 16}),
      shape_of({29, 1733}, {3, 4}, {4}),  // A token larger than shared memory.
      shape_of({50021}, {9}, {}),
      shape_of({2, 2, 2, 567}, {2, 2, 5, 5}, {10, 10, 10}),  // Bonds larger than the modes can use.
      shape_of({3, 2, 2}, {2, 3, 2}, {kMaxBond, 3}),
      shape_of(Sizes(kMaxCores, 1), Sizes(kMaxCores, 1), Sizes(kMaxCores - 1, 1)),
  };
  for (const Shape& shape : shapes) {
    for (const DType dtype : kDTypes) {
      TestLayer layer(random, shape, dtype);
      if (shape.cores().size() == kMaxCores) std::ranges::fill(layer.cores, Values{-1});
      for (const int64_t rank : {int64_t{3}, kFullRank}) check_plans(random, layer, GetParam(), 19, rank, true, 2);
    }
  }
}

TEST_P(Property, APaddedProductGivesRowsOfAnyWidth) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "only a GPU pads its product";
  for (int seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    const Shape shape = shape_of({2, 392}, {pick(random, {1, 3, 20, 151}), pick(random, {1, 15})}, {3});
    const TestLayer layer(random, shape, seed % 2 == 0 ? DType::bf16 : DType::f16, seed % 3 > 0);
    const auto is_padded = [](const Plan& plan) { return plan.tactic == Tactic::rebuild && plan.tiling.n > 0; };
    ASSERT_TRUE(std::ranges::any_of(layer.prepare({.device = GetParam()}).engine().plans(301), is_padded));
    check_plans(random, layer, GetParam(), 301, kFullRank, true, 2);
  }
}

/// Rows of the right half that are shorter and longer than a block, at every alignment, with ragged last blocks.
TEST_P(Property, RebuildFormsHalvesOfAnyShape) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "these are the edges of the GPU's blocks";
  std::mt19937 random(5);
  for (const int64_t j : {1, 3, 8, 10, 12, 80, 143, 256, 264, 567}) {
    for (const DType dtype : kDTypes) {
      const Shape shape =
          shape_of({pick(random, {2, 24, 37}), j}, {pick(random, {3, 11}), 1 + 300 / j}, {pick(random, {3, 16, 37})});
      const TestLayer source(random, shape, dtype);
      const Layer layer = source.prepare({.device = GetParam()});
      const int64_t tokens = 2 + 128 / shape.out_features();
      const std::vector<Plan> plans = layer.engine().plans(tokens);
      const auto plan = std::ranges::find_if(
          plans, [](const Plan& found) { return found.tactic == Tactic::rebuild && found.factors.cut == 1; });
      ASSERT_NE(plan, plans.end()) << to_string(shape);
      const Values x = random_values(random, tokens * shape.in_features(), dtype);
      EXPECT_LT(relative_error(run(layer, *plan, x), source.expected(x)), tolerance(dtype)) << to_string(*plan);
    }
  }
}

TEST_P(Property, BorrowedStridedCoresMatchTheDenseProduct) {
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const TestLayer source(random, random_shape(random, 50'000), kDTypes.at(seed % 3));
    const int64_t tokens = 2 + 128 / source.shape.out_features();
    std::vector<Array> arrays;
    const Weights slice = source.weights(GetParam(), arrays).sliced(2);
    const Engine engine({slice.shape(), source.dtype, true}, {.device = GetParam(), .max_resident_bytes = 0});
    const Values x = random_values(random, tokens * source.shape.in_features(), source.dtype);
    const Values expected = source.expected(x, 2);
    const Array input(x, source.dtype, GetParam());
    for (const size_t limit : {size_t{0}, kAnyWorkspace}) {
      const Plan plan = engine.plan(tokens, kFullRank, limit);
      const Array output(Values(expected.size(), NAN), source.dtype, GetParam());
      const Buffer workspace(GetParam(), plan.workspace_bytes);
      engine.run(plan, slice,
                 {.x = input.data(),
                  .y = output.data(),
                  .tokens = tokens,
                  .workspace = workspace.data(),
                  .workspace_bytes = workspace.size()});
      ASSERT_LT(relative_error(output.read(), expected), tolerance(source.dtype)) << seed << "\n" << to_string(plan);
    }
    // A prepared layer takes the same views, from the device.
    const Layer layer(slice, {.device = GetParam()});
    ASSERT_LT(relative_error(run(layer, layer.engine().plan(tokens), x), expected), tolerance(source.dtype)) << seed;
  }
}

TEST_P(Property, ANanStaysInItsRow) {
  std::mt19937 random(3);
  for (const Shape& shape : {shape_of({5, 43}, {12, 7}, {6}), shape_of({215, 1}, {1, 84}, {6})}) {
    const TestLayer source(random, shape, DType::bf16);
    const Layer layer = source.prepare({.device = GetParam()});
    Values x = random_values(random, 11 * shape.in_features(), DType::bf16);
    x[4 * shape.in_features()] = x[5 * shape.in_features() - 1] = NAN;
    for (const Plan& plan : varied_plans(random, layer.engine().plans(11), 8)) {
      const Values y = run(layer, plan, x);
      for (int64_t i = 0; i < std::ssize(y); ++i)
        ASSERT_EQ(std::isnan(y[i]), i / shape.out_features() == 4) << to_string(plan);
    }
  }
}

TEST(Reference, MatchesTheDenseProduct) {
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const TestLayer source(random, random_shape(random, 20'000), DType::f64);
    std::vector<Array> arrays;
    const Values x = random_values(random, 3 * source.shape.in_features(), DType::f64);
    EXPECT_LT(relative_error(reference(source.weights(Device::cpu(), arrays), x, 3), source.expected(x, 3)), 1e-12);
  }
}

}  // namespace
}  // namespace ttfuse::test
