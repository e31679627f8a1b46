// Layers that are allowed to multiply in NVFP4. A chip without FP4 runs the same plan on unpacked codes.
#include <gmock/gmock.h>

#include <cmath>

#include "plan/gpu_model.hpp"
#include "plan/planner.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TEST(Fp4Rebuild, IsChosenOnlyForManyTokensOnAChipWithFp4) {
  const Shape shape = shape_of({64, 128}, {64, 128}, {64});
  const auto planned = [&](bool has_native_fp4, int64_t tokens) {
    const GpuModel model(GpuTraits{.has_wgmma = false, .has_native_fp4 = has_native_fp4, .sms_in_clusters = {0, 132}});
    const Problem problem{.shape = shape, .dtype = DType::bf16, .rank = 64, .tokens = tokens, .compute = Format::nvfp4};
    return to_string(best_plan(model, problem, {}, kAnyWorkspace).compute);
  };
  EXPECT_EQ(planned(true, 8192), "nvfp4");
  EXPECT_EQ(planned(true, 1), "unquantised");
  EXPECT_EQ(planned(false, 8192), "unquantised");
}

TEST(Fp4Rebuild, MatchesTheDenseProductAndKeepsNanInItsRow) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  constexpr int64_t kTokens = 150, kInputs = 160, kOutputs = 136;
  const Device gpu = Device::cuda();
  std::mt19937 random(1);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const TestLayer source(random, shape_of({8, 20}, {17, 8}, {9}), dtype);
    const Layer layer = source.prepare({.device = gpu, .compute = Format::nvfp4});
    const std::vector<Plan> plans = layer.engine().plans(kTokens);
    const auto plan = std::ranges::find_if(plans, [](const Plan& each) { return each.compute.has_value(); });
    ASSERT_NE(plan, plans.end());
    Values x = random_values(random, kTokens * kInputs, dtype);
    const Values residual = random_values(random, kTokens * kOutputs, dtype, 0.1);
    Values expected = source.expected(x);
    for (size_t i = 0; i < expected.size(); ++i) expected[i] = std::max(expected[i] + residual[i], 0.0);
    x[3] = NAN;
    x[kInputs + 40] = INFINITY;
    const Array input(x, dtype, gpu), apart(residual, dtype, gpu);
    const Buffer workspace(gpu, plan->workspace_bytes);
    const auto result = [&](bool adds_in_place) {
      const Array output(residual, dtype, gpu);
      layer.run(*plan, {.x = input.data(),
                        .y = output.data(),
                        .tokens = kTokens,
                        .activation = Activation::relu,
                        .residual = adds_in_place ? output.data() : apart.data(),
                        .workspace = workspace.data(),
                        .workspace_bytes = workspace.size()});
      return output.read();
    };
    const auto clean_rows = [](const Values& y) { return Values(y.begin() + 2 * kOutputs, y.end()); };
    const Values y = result(false);
    EXPECT_THAT(Values(y.begin(), y.begin() + 2 * kOutputs), testing::Each(testing::IsNan()));
    EXPECT_THAT(relative_error(clean_rows(y), clean_rows(expected)),
                testing::AllOf(testing::Gt(0.02), testing::Lt(0.16)));
    // The scaled GEMM cannot add to y, so that call keeps its 16 bits.
    EXPECT_LT(relative_error(clean_rows(result(true)), clean_rows(expected)), tolerance(dtype));
  }
}

}  // namespace
}  // namespace ttfuse::test
