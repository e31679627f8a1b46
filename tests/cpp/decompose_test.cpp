#include "ttfuse/decompose.hpp"

#include <numeric>

#include "expect_error.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

/// A dense weight in float64, which the decomposition reads as float32.
struct Dense {
  Values values;
  int64_t out_features, in_features;

  explicit Dense(const TestLayer& layer)
      : values(layer.dense(kFullRank)),
        out_features(layer.shape.out_features()),
        in_features(layer.shape.in_features()) {}
  Dense(std::mt19937& random, int64_t out, int64_t in)
      : values(random_values(random, out * in, DType::f32)), out_features(out), in_features(in) {}

  [[nodiscard]] DenseWeight weight() const { return {values.data(), DType::f64, out_features, in_features}; }
};

TestLayer layer_of(const Decomposition& result) {
  const Weights& weights = result.cores.weights();
  std::mt19937 unused;
  TestLayer layer(unused, weights.shape(), weights.dtype, false);
  for (size_t k = 0; k < layer.cores.size(); ++k) {
    convert(weights.cores[k].data, weights.dtype, layer.cores[k].data(), DType::f64, std::ssize(layer.cores[k]));
  }
  return layer;
}

double error_of(const Decomposition& result, const Values& dense, int64_t rank = kFullRank) {
  return relative_error(layer_of(result).dense(rank), dense);
}

Shape random_shape(std::mt19937& random) {
  const auto cores = pick<size_t>(random, {2, 3, 4});
  Sizes in, out, bonds;
  for (size_t k = 0; k < cores; ++k) {
    in.push_back(pick<int64_t>(random, {2, 3, 4, 5}) * (cores == 2 ? 3 : 1));
    out.push_back(pick<int64_t>(random, {2, 3, 4, 7}) * (cores == 2 ? 2 : 1));
    if (k > 0) bonds.push_back(pick<int64_t>(random, {1, 2, 3, 4}));
  }
  return shape_of(in, out, bonds);
}

TEST(Decompose, FindsKnownCoresWithoutTheirModes) {
  std::mt19937 random(1);
  std::vector<Shape> shapes{shape_of({16, 16}, {16, 16}, {60}), shape_of({200, 1}, {1, 300}, {50}),
                            shape_of({8, 8, 1, 1}, {1, 1, 16, 16}, {4, 6, 4}), shape_of({43, 3}, {3, 43}, {5}),
                            shape_of(Sizes(8, 2), Sizes(8, 2), Sizes(7, 3))};
  while (shapes.size() < 30) shapes.push_back(random_shape(random));
  for (const Shape& shape : shapes) {
    SCOPED_TRACE(to_string(shape));
    const Dense dense(TestLayer(random, shape, DType::f32));
    const Decomposition result = decompose(dense.weight()).value();
    EXPECT_LT(error_of(result, dense.values), 1e-5);
    EXPECT_LE(result.cores.weights().shape().parameters(), shape.parameters() * 5 / 4);
  }
}

TEST(Decompose, FindsCoresUnderNoise) {
  std::mt19937 random(2);
  const Shape shape = shape_of({6, 6, 6}, {6, 6, 6}, {4, 4});
  Dense dense(TestLayer(random, shape, DType::f32));
  const double energy = std::inner_product(dense.values.begin(), dense.values.end(), dense.values.begin(), 0.0);
  std::normal_distribution noise(0.0, 0.045 * std::sqrt(energy / static_cast<double>(dense.values.size())));
  for (double& value : dense.values) value += noise(random);
  EXPECT_EQ(decompose(dense.weight()).value().cores.weights().shape(), shape);
}

TEST(Decompose, FindsNothingInRandomValues) {
  std::mt19937 random(3);
  for (const auto& [out, in] : {std::pair{512, 512}, {144, 600}, {600, 144}, {31, 17}, {1, 50}, {1, 1}}) {
    EXPECT_FALSE(decompose(Dense(random, out, in).weight())) << out << " x " << in;
  }
}

TEST(Decompose, BondsAreNoLargerThanTheModesCanUse) {
  std::mt19937 random(4);
  const Dense dense(random, 100, 4536);
  const auto result = decompose(dense.weight(), {{.max_rank = 10}, {2, 2, 2, 567}, {2, 2, 5, 5}});
  EXPECT_EQ(result.value().cores.weights().shape().bonds(), (Sizes{4, 10, 10}));
}

/// The Gram matrix alone, in FP32, would blur every singular value below 3e-4.
TEST(Decompose, ResolvesSingularValuesOverSixDecades) {
  for (const int64_t side : {64, 256}) {
    // Rows of a cosine transform are orthonormal.
    const auto wave = [&](int64_t k, int64_t at) {
      return std::sqrt(2.0 / side) * std::cos(M_PI * (at + 0.5) * (k + 0.5) / side);
    };
    std::mt19937 random;
    Dense dense(random, side, side);
    for (int64_t at = 0; at < side * side; ++at) {
      dense.values[at] = 0;
      for (int64_t k = 0; k < 30; ++k)
        dense.values[at] += std::pow(0.5, k) * wave(k, at / side) * wave(k + 7, at % side);
    }
    for (const int64_t rank : {3, 10, 17}) {
      const double best = std::pow(0.5, rank);
      const auto result = decompose(dense.weight(), {{.max_error = 1.2 * best}, {1, side}, {side, 1}}).value();
      EXPECT_EQ(result.cores.weights().shape().full_rank(), rank);
      EXPECT_NEAR(error_of(result, dense.values), best, 0.01 * best);
    }
  }
}

TEST(Decompose, KeepsEveryLimitAndReportsTheErrorOfTheStoredCores) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 30; ++trial) {
    const Shape shape = random_shape(random);
    const DType dtype = kDTypes[trial % 3];
    const Values values = random_values(random, shape.in_features() * shape.out_features(), dtype);
    const Array stored(values, dtype, Device::cpu(), 1);
    const DenseWeight weight{stored.data(), dtype, shape.out_features(), shape.in_features()};
    const auto bound = pick(random, {0.02, 0.3, 0.8});
    const auto within = decompose(weight, {{.max_error = bound}, shape.in_modes(), shape.out_modes()}).value();
    EXPECT_LE(within.error, bound);
    EXPECT_NEAR(error_of(within, values), within.error, 1e-5);
    const auto small = decompose(weight, {{.max_size = 0.6}}).value();
    EXPECT_LE(small.cores.weights().shape().parameters(), 0.6 * static_cast<double>(values.size()));
    EXPECT_NEAR(error_of(small, values), small.error, 1e-5);
  }
}

TEST(Decompose, LeadingSlicesAreAsGoodAsAFreshDecompositionAndCoresHaveOneNorm) {
  std::mt19937 random(6);
  const Dense dense(TestLayer(random, shape_of({12, 12}, {12, 14}, {40}), DType::f32));
  const auto at_rank = [&](int64_t rank) {
    return decompose(dense.weight(), {{.max_rank = rank}, {12, 12}, {12, 14}});
  };
  const Decomposition whole = at_rank(40).value();
  for (const int64_t rank : {1, 5, 20}) {
    EXPECT_NEAR(error_of(whole, dense.values, rank), at_rank(rank).value().error, 2e-3);
    EXPECT_NEAR(error_of(whole, dense.values, rank), whole.slice_errors[rank - 1], 1e-4);
  }
  const std::vector<Values> cores = layer_of(whole).cores;
  const auto energy = [](const Values& core) {
    return std::inner_product(core.begin(), core.end(), core.begin(), 0.0);
  };
  EXPECT_NEAR(energy(cores[0]) / energy(cores[1]), 1, 1e-4);
}

TEST(Decompose, TheBitsDoNotDependOnTheThreads) {
  std::mt19937 random(7);
  const Dense dense(random, 400, 2000);
  const auto cores = [&](int threads) {
    return layer_of(decompose(dense.weight(), {.limits = {.max_rank = 20}, .threads = threads}).value()).cores;
  };
  EXPECT_EQ(cores(1), cores(3));
}

TEST(Decompose, TakesAnyScaleAndZeros) {
  std::mt19937 random(8);
  const Dense plain(TestLayer(random, shape_of({4, 6, 5}, {3, 8, 7}, {3, 2}), DType::f32));
  for (const double scale : {1e-30, 1e30}) {
    Dense dense = plain;
    for (double& value : dense.values) value *= scale;
    EXPECT_LT(error_of(decompose(dense.weight()).value(), dense.values), 1e-5);
  }
  Dense zeros = plain;
  std::ranges::fill(zeros.values, 0);
  EXPECT_EQ(layer_of(decompose(zeros.weight()).value()).dense(kFullRank), zeros.values);
  EXPECT_EQ(layer_of(decompose(zeros.weight(), {{.max_rank = 4}, {4, 6, 5}}).value()).dense(kFullRank), zeros.values);
}

TEST(Decompose, NamesWhatIsWrong) {
  std::mt19937 random(9);
  Dense dense(random, 8, 8);
  expect_error([&] { decompose(dense.weight(), {{.max_error = 5}}); }, "the limit on error is 5");
  expect_error([&] { decompose(dense.weight(), {{.max_rank = 0}}); }, "the rank is 0");
  expect_error([&] { decompose(dense.weight(), {{.max_size = 50}}); }, "the size is 50");
  expect_error([&] { decompose(dense.weight(), {{}, {3, 3}}); }, "multiply to 9");
  dense.values[5] = std::nan("");
  expect_error([&] { decompose(dense.weight()); }, "a value of nan");
}

TEST(RoundCores, RegaugingKeepsTheLayerAndRoundingMatchesTtSvd) {
  std::mt19937 random(10);
  for (int trial = 0; trial < 20; ++trial) {
    const Shape modes = random_shape(random);
    const TestLayer layer(random, shape_of(modes.in_modes(), modes.out_modes(), Sizes(modes.bonds().size(), 9)),
                          DType::f32);
    const Dense dense(layer);
    std::vector<Array> arrays;
    const Weights weights = layer.weights(Device::cpu(), arrays);
    EXPECT_LT(error_of(round_cores(weights).value(), dense.values), 1e-5);

    const Decomposition rounded = round_cores(weights, {.max_rank = 3}).value();
    EXPECT_NEAR(error_of(rounded, dense.values), rounded.error, 1e-4);
    const auto fresh = decompose(dense.weight(), {{.max_rank = 3}, modes.in_modes(), modes.out_modes()});
    EXPECT_NEAR(rounded.error, fresh.value().error, 1e-3);
    EXPECT_LE(error_of(round_cores(weights, {.max_error = 0.4}).value(), dense.values), 0.4);
  }
}

}  // namespace
}  // namespace ttfuse::test
