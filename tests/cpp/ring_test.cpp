// The kron kernel's passes and stream of terms, forced onto inputs small enough for a race checker.
#include "plan/gpu_smem.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

/// One block takes all the tokens, through as few stages as the kernel can work with.
Plan squeezed(Plan plan, const PackLayout& pack, DType dtype) {
  plan.tiling.lanes = 1;
  plan.tiling.stages = 1 + plan.tiling.intermediates;
  for (const int x_buffers : {2, 1}) {
    plan.tiling.x_buffers = x_buffers;
    const auto bytes = static_cast<size_t>(KronSmem(pack, static_cast<int>(size_of(dtype)), plan.tiling).total);
    if (bytes <= plan.smem_bytes) break;
  }
  return plan;
}

TEST(Ring, OneBlockStreamsEveryTermOnEveryPass) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  std::mt19937 random(1);
  int runs = 0;
  for (const Shape& shape : {shape_of({64, 32}, {3, 5}, {7}), shape_of({64, 96}, {5, 3}, {6})}) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      const TestLayer source(random, shape, dtype);
      const Layer layer = source.prepare({.device = Device::cuda()});
      const Values x = random_values(random, 27 * shape.in_features(), dtype);
      const Values expected = source.expected(x);
      std::vector<Plan> plans = layer.engine().plans(27);
      std::erase_if(plans, [](const Plan& plan) { return plan.tactic != Tactic::kron || plan.factors.cut != 1; });
      if (plans.empty()) continue;  // FP32 can outgrow a small chip's shared memory.
      for (Plan plan : varied_plans(random, plans, 100)) {
        if (plan.pack && plan.tiling.split == 1) plan = squeezed(plan, *plan.pack, dtype);
        ASSERT_LT(relative_error(run(layer, plan, x), expected), tolerance(dtype)) << to_string(plan);
        ++runs;
      }
    }
  }
  EXPECT_GT(runs, 10);
}

}  // namespace
}  // namespace ttfuse::test
