// The kron kernel's passes and stream of terms, forced onto inputs small enough for a race checker.
#include <set>

#include "plan/gpu_smem.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

constexpr int64_t kMostTokens = 27;

/// One block, or one cluster, takes all the tokens, through as few stages as the kernel can work with.
Plan squeezed(Plan plan, const PackLayout& pack, DType dtype) {
  Tiling& t = plan.tiling;
  const int pass = t.tokens * t.warps / 4;
  // A cluster makes one pass. A block makes three, so that it uses a buffer again, and the last is part empty.
  plan.tokens = std::min<int64_t>(t.split > 1 ? pass : 2 * pass + 1, kMostTokens);
  t.lanes = 1;
  t.stages = std::min(t.stages, 1 + t.intermediates);
  t.x_buffers = t.split > 1 ? 1 : 2;
  if (static_cast<size_t>(KronSmem(pack, static_cast<int>(size_of(dtype)), t).total) > plan.smem_bytes) t.x_buffers = 1;
  return plan;
}

/// Runs each kernel once, among the plans that have this split and these warpgroups. Returns how many there were.
size_t check_kernels(const Shape& shape, DType dtype, int split, int groups = 2) {
  std::mt19937 random(1);
  const TestLayer source(random, shape, dtype);
  const Layer layer = source.prepare({.device = Device::cuda()});
  std::set<std::tuple<Side, int, int, int, int>> kernels;
  for (const Plan& found : layer.engine().plans(kMostTokens)) {
    const Tiling& t = found.tiling;
    if (found.tactic != Tactic::kron || !found.pack || found.factors.cut != 1 || t.warps != 4 * groups ||
        t.split != split)
      continue;
    if (!kernels.insert({found.factors.first, t.tokens, t.j, t.n, t.intermediates}).second) continue;
    const Plan plan = squeezed(found, *found.pack, dtype);
    const Values x = random_values(random, plan.tokens * shape.in_features(), dtype);
    EXPECT_LT(relative_error(run(layer, plan, x), source.expected(x)), tolerance(dtype)) << to_string(plan);
  }
  return kernels.size();
}

TEST(Ring, OneBlockStreamsEveryTermOnEveryPass) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  EXPECT_GT(check_kernels(shape_of({64, 32}, {3, 5}, {4}), DType::bf16, 1), 8);
}

TEST(Ring, OneBlockStreamsTermsOfSeveralChunks) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  EXPECT_GT(check_kernels(shape_of({96, 16}, {5, 3}, {4}), DType::bf16, 1), 2);
}

TEST(Ring, OneBlockStreamsTermsOfFloats) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  EXPECT_GT(check_kernels(shape_of({64, 16}, {3, 5}, {4}), DType::f32, 1), 2);
}

TEST(Ring, OtherNumbersOfWarpgroupsShareTheStream) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  size_t kernels = 0;
  for (const Shape& shape : {shape_of({64, 32}, {3, 5}, {7}), shape_of({64, 96}, {5, 3}, {6})}) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      for (const int groups : {1, 3, 4}) kernels += check_kernels(shape, dtype, 1, groups);
    }
  }
  EXPECT_GT(kernels, 10);
}

TEST(Ring, OneClusterStreamsItsTerms) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  const Shape shape = shape_of({16, 32}, {3, 5}, {9});
  if (check_kernels(shape, DType::bf16, 2) == 0) GTEST_SKIP() << "no clusters on this chip";
  for (const int split : {4, 8}) EXPECT_GT(check_kernels(shape, DType::bf16, split, 1), 0);
}

}  // namespace
}  // namespace ttfuse::test
