// Layers that are allowed to multiply in FP8 or INT8.
#include <set>

#include "expect_error.hpp"
#include "plan/gpu_code_tiles.hpp"
#include "plan/gpu_model.hpp"
#include "plan/residency.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

constexpr std::array kComputeFormats{Format::fp8_e4m3, Format::int8};
/// Four roundings to three bits give 0.053.
constexpr double kTolerance = 0.07;

TTFUSE_ON_EACH_DEVICE(ComputeRequest);

TEST_P(ComputeRequest, AFewTokensAndFloat32KeepTheirAccuracy) {
  std::mt19937 random(1);
  for (const DType dtype : kDTypes) {
    const TestLayer source(random, shape_of({16, 64}, {8, 24}, {4}), dtype);
    const Values x = random_values(random, 2 * source.shape.in_features(), dtype);
    for (const Format format : kComputeFormats) {
      const Layer layer = source.prepare({.device = GetParam(), .compute = format});
      const Plan plan = layer.engine().plan(2);
      EXPECT_THAT(to_string(plan), testing::HasSubstr("unquantised"));
      EXPECT_LT(relative_error(run(layer, plan, x), source.expected(x)), tolerance(dtype));
    }
  }
}

TEST_P(ComputeRequest, WeightsThatAreNotFiniteAreRefused) {
  std::mt19937 random(1);
  TestLayer source(random, shape_of({4, 4}, {4, 4}, {2}), DType::bf16);
  source.cores[1][3] = INFINITY;
  expect_error([&] { return source.prepare({.device = GetParam(), .compute = Format::int8}); },
               "core 1 holds NaN or infinity");
}

TEST(ComputePlans, OtherFormatsAreRefused) {
  const LayerSpec spec{shape_of({4, 4}, {4, 4}, {2})};
  expect_error([&] { Engine(spec, {.compute = Format::fp8_e5m2}); }, "compute is fp8-e5m2, expected fp8-e4m3, int8 or");
}

TEST(ComputePlans, OnlyManyTokensOnHopperAreQuantisedAndOnlyOnRequest) {
  const Shape shape = shape_of({8, 8, 64}, {8, 8, 64}, {16, 16});
  const auto planned = [&](bool has_wgmma, DType dtype, std::optional<Format> compute, int64_t tokens) {
    const GpuModel model(GpuTraits{.has_wgmma = has_wgmma});
    const Problem problem{.shape = shape, .dtype = dtype, .rank = 16, .tokens = tokens, .compute = compute};
    const Residency residency = choose_residency(model, problem, {.declared = {}, .begin = 0, .limit = 4 << 20});
    return to_string(best_plan(model, problem, residency.packs, 0).compute);
  };
  EXPECT_EQ(planned(true, DType::bf16, {}, 4096), "unquantised");
  for (const Format format : kComputeFormats) {
    EXPECT_EQ(planned(true, DType::bf16, format, 4096), to_string(format));
    EXPECT_EQ(planned(true, DType::f16, format, 4096), to_string(format));
    EXPECT_EQ(planned(true, DType::bf16, format, 1), "unquantised");
    EXPECT_EQ(planned(true, DType::f32, format, 4096), "unquantised");
    EXPECT_EQ(planned(false, DType::bf16, format, 4096), "unquantised");
  }
}

TEST(ComputePlans, RanksOnTheDeviceTakeNoMoreRoom) {
  const auto second_table = [](std::optional<Format> compute) {
    const Shape shape = shape_of({8, 8, 64}, {8, 8, 64}, {16, 16});
    const Problem problem{.shape = shape, .dtype = DType::bf16, .rank = 16, .tokens = 1, .compute = compute};
    const ResidencyRequest request{.declared = {}, .begin = 0, .limit = 16 << 20, .for_device_ranks = true};
    return choose_residency(GpuModel(GpuTraits{}), problem, request).table_heads.at(1).offset;
  };
  EXPECT_EQ(second_table(Format::fp8_e4m3), second_table({}));
}

/// The 8-bit kernels, whether or not they would win at these sizes.
class Codes : public testing::TestWithParam<std::tuple<Format, DType>> {
 protected:
  static constexpr int64_t kTokens = 27;

  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    if (plans_of(prepared(layer_of(usual_))).empty()) GTEST_SKIP() << "no 8-bit kernels on this chip";
  }

  [[nodiscard]] static DType dtype() { return std::get<DType>(GetParam()); }
  TestLayer layer_of(const Shape& shape, bool has_bias = false) { return {random_, shape, dtype(), has_bias}; }
  Values input_of(const Shape& shape) { return random_values(random_, kTokens * shape.in_features(), dtype()); }
  static Layer prepared(const TestLayer& source) {
    return source.prepare({.device = Device::cuda(), .compute = std::get<Format>(GetParam())});
  }

  /// One for each tile, in which a single block takes every token.
  std::vector<Plan> plans_of(const Layer& layer, int64_t rank = kFullRank) {
    std::vector<Plan> plans = layer.engine().plans(kTokens, rank);
    std::erase_if(plans, [](const Plan& plan) { return !plan.compute || plan.factors.cut != 1; });
    if (!plans.empty()) plans = varied_plans(random_, plans, 100);
    for (Plan& plan : plans) plan.tiling.lanes = 1;
    return plans;
  }

  void expect_rows_close(const TestLayer& source, const Values& x) {
    const Layer layer = prepared(source);
    const Values expected = source.expected(x);
    const std::vector<Plan> plans = plans_of(layer);
    ASSERT_FALSE(plans.empty());
    for (const Plan& plan : plans) {
      const Values y = run(layer, plan, x);
      for (int64_t token = 0; token < kTokens; ++token)
        ASSERT_LT(relative_error(row(y, token), row(expected, token)), kTolerance) << token << "\n" << to_string(plan);
    }
  }

  static Values row(const Values& matrix, int64_t token) {
    const int64_t width = std::ssize(matrix) / kTokens;
    return {matrix.begin() + token * width, matrix.begin() + (token + 1) * width};
  }

  std::mt19937 random_{1};
  const Shape usual_ = shape_of({64, 64}, {20, 24}, {5});
  /// With both products in 8 bits, with a long k, and with a short j.
  const std::array<Shape, 3> kinds_{usual_, shape_of({60, 100}, {20, 24}, {5}), shape_of({16, 256}, {16, 30}, {5})};
};

INSTANTIATE_TEST_SUITE_P(, Codes,
                         testing::Combine(testing::ValuesIn(kComputeFormats),
                                          testing::Values(DType::f16, DType::bf16)));

TEST_P(Codes, EveryTileIsRightOnAwkwardShapesAndSlices) {
  std::set<std::array<int, 5>> tiles;
  for (const Shape& shape :
       {shape_of({64, 64}, {9, 70}, {7}), shape_of({86, 43}, {131, 3}, {6}), shape_of({121, 62}, {17, 8}, {4}),
        shape_of({86, 128}, {7, 16}, {5}), shape_of({64, 180}, {12, 9}, {9}), shape_of({16, 256}, {19, 65}, {8}),
        shape_of({43, 20}, {5, 33}, {1}), shape_of({64, 64}, {8, 9}, {256}),
        shape_of({60, 8, 8}, {10, 6, 7}, {6, 5})}) {
    const TestLayer source = layer_of(shape, true);
    const Layer layer = prepared(source);
    const Values x = input_of(shape);
    for (const int64_t rank : {kFullRank, int64_t{2}}) {
      const Values expected = source.expected(x, rank);
      for (Plan plan : plans_of(layer, rank)) {
        Tiling& t = plan.tiling;
        const Values y = run(layer, plan, x);
        ASSERT_LT(relative_error(y, expected), kTolerance) << to_string(plan);
        // Neither streaming the terms nor sharing out the tokens changes a bit.
        t.stages = std::min(t.stages, 1 + t.intermediates);
        t.lanes = 2;
        ASSERT_EQ(run(layer, plan, x), y) << to_string(plan);
        tiles.insert({t.tokens, t.j, t.n, t.intermediates, plan.compute && plan.compute->second ? 1 : 0});
      }
    }
  }
  const bool is_int8 = std::get<Format>(GetParam()) == Format::int8;
  EXPECT_EQ(tiles.size(), kCodedTiles.size() + (is_int8 ? kInt8ThenWideTiles.size() : kFp8ThenWideTiles.size()));
}

TEST_P(Codes, TheirPackAlsoServesTheUnquantisedKernel) {
  for (const Shape& shape : kinds_) {
    const TestLayer source = layer_of(shape);
    const Layer layer = prepared(source);
    const Values x = input_of(shape);
    const Values expected = source.expected(x);
    std::vector<Plan> plans = layer.engine().plans(kTokens);
    std::erase_if(plans, [](const Plan& plan) { return plan.compute || !plan.pack || !plan.pack->codes; });
    ASSERT_FALSE(plans.empty());
    for (const Plan& plan : varied_plans(random_, plans, 4))
      ASSERT_LT(relative_error(run(layer, plan, x), expected), tolerance(dtype())) << to_string(plan);
  }
}

TEST_P(Codes, EachTokenAndTermHasItsOwnScale) {
  const int widest = dtype() == DType::f16 ? 8 : 40;
  for (const Shape& shape : kinds_) {
    TestLayer source = layer_of(shape);
    const int64_t terms = shape.full_rank();
    for (int64_t i = 0; i < std::ssize(source.cores[0]); ++i) source.cores[0][i] *= std::ldexp(1, i % terms * 2);
    for (int64_t i = 0; i < std::ssize(source.cores[1]); ++i)
      source.cores[1][i] /= std::ldexp(1, i * terms / std::ssize(source.cores[1]) * 2);
    source.cores[1] = rounded(source.cores[1], dtype());
    Values x = input_of(shape);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t token = i / shape.in_features();
      x[i] = token == 5 ? 0 : std::ldexp(x[i], (token % 3 - 1) * widest);
    }
    expect_rows_close(source, rounded(x, dtype()));
  }
}

TEST_P(Codes, AnInputInLineWithTheWeightsDoesNotOverflowTheIntermediate) {
  for (const Shape& shape : kinds_) {
    TestLayer source = layer_of(shape);
    for (Values& core : source.cores) std::ranges::fill(core, 0.125);
    Values x(kTokens * shape.in_features(), 1);
    std::fill_n(x.begin(), shape.in_features(), -3);
    expect_rows_close(source, x);
  }
}

TEST_P(Codes, ANanOrInfinityStaysInItsRow) {
  for (const Shape& shape : kinds_) {
    const Layer layer = prepared(layer_of(shape));
    const Values x = input_of(shape);
    Values spoilt = x;
    spoilt[5 * shape.in_features() + 1234] = NAN;
    spoilt[11 * shape.in_features() - 1] = -INFINITY;
    for (const Plan& plan : plans_of(layer)) {
      const Values clean = run(layer, plan, x);
      const Values y = run(layer, plan, spoilt);
      for (int64_t token = 0; token < kTokens; ++token) {
        if (token == 5 || token == 10)
          ASSERT_THAT(row(y, token), testing::Each(testing::IsNan())) << to_string(plan);
        else
          ASSERT_EQ(row(y, token), row(clean, token)) << to_string(plan);
      }
    }
  }
}

TEST_P(Codes, AQuantisedXIsReadAsItIs) {
  const Format format = std::get<Format>(GetParam());
  const Device gpu = Device::cuda();
  for (const Shape& shape : {usual_, shape_of({86, 72}, {20, 24}, {5}), kinds_[1], kinds_[2]}) {
    const TestLayer source = layer_of(shape, true);
    const Layer layer = prepared(source);
    const int64_t width = shape.in_features();
    // Small tokens share the matrix's scale with large ones. FP8 has the range for that.
    Values x = input_of(shape);
    for (int64_t i = 0; i < 9 * width; ++i) x[i] *= format == Format::int8 ? 2 : 1024;
    const Array values(x, dtype(), gpu), scale({0}, DType::f32, gpu), decoded(x, DType::f32, gpu);
    const Buffer codes(gpu, x.size());
    const QuantizeCall made{
        format, kTokens, width, values.data(), dtype(), codes.data(), nullptr, 0, static_cast<float*>(scale.data())};
    quantize_matrix(made, {gpu});
    dequantize_matrix(made.result(), made.scale, decoded.data(), DType::f32, {gpu});
    const Values expected = source.expected(decoded.read());
    const QuantizedInput input{made.result(), made.scale};
    for (Plan plan : plans_of(layer)) {
      const Array output(Values(expected.size(), NAN), dtype(), gpu);
      // Rows of 100 codes are not aligned for the kernel.
      plan.decoded_bytes = plan.factors.k == 100 ? round_up<size_t>(2 * x.size(), Engine::kResidentAlignment) : 0;
      const Buffer workspace(gpu, plan.workspace_bytes += plan.decoded_bytes);
      layer.run(plan, {.y = output.data(),
                       .tokens = kTokens,
                       .workspace = workspace.data(),
                       .workspace_bytes = workspace.size(),
                       .quantized_x = &input});
      const Values y = output.read();
      for (int64_t token = 0; token < kTokens; ++token)
        ASSERT_LT(relative_error(row(y, token), row(expected, token)), kTolerance) << token << "\n" << to_string(plan);
    }
  }
}

TEST_P(Codes, WeightsOfZeroGiveZero) {
  for (const size_t core : {0, 1}) {
    TestLayer source = layer_of(usual_);
    std::ranges::fill(source.cores[core], 0);
    const Layer layer = prepared(source);
    EXPECT_THAT(run(layer, plans_of(layer).front(), input_of(usual_)), testing::Each(0.0));
  }
}

/// An engine never sees the weights on the host, so it cannot refuse them as a Layer does.
TEST_P(Codes, ANanWeightIsNotRoundedAway) {
  const Layer layer = prepared(layer_of(usual_));
  const Engine& engine = layer.engine();
  const Plan plan = plans_of(layer).front();
  std::vector<std::byte> image(engine.resident_bytes());
  const float nan = NAN;
  convert(&nan, DType::f32, image.data(), dtype(), 1);
  Buffer resident(engine.device(), image.size());
  resident.upload(image.data());
  engine.pack(resident.data());
  const Array x(input_of(usual_), dtype(), engine.device());
  const Array y(Values(kTokens * usual_.out_features()), dtype(), engine.device());
  const Buffer workspace(engine.device(), plan.workspace_bytes);
  engine.run(plan, resident.data(),
             {.x = x.data(),
              .y = y.data(),
              .tokens = kTokens,
              .workspace = workspace.data(),
              .workspace_bytes = workspace.size()});
  EXPECT_THAT(y.read(), testing::Each(testing::IsNan()));
}

}  // namespace
}  // namespace ttfuse::test
