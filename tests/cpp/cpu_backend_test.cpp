// What only the CPU has: instruction sets, teams of threads, and scratch on the stack.
#include <pthread.h>

#include <cmath>
#include <cstdlib>
#include <set>

#include "cpu/kernels.hpp"
#include "expect_error.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

constexpr const char* kTargetVariable = "TTFUSE_CPU_TARGET";

/// Layers made during such a test run on its instruction set.
class CpuTarget : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { setenv(kTargetVariable, GetParam().c_str(), 1); }
  void TearDown() override { setenv(kTargetVariable, outer_.c_str(), 1); }

 private:
  std::string outer_ = std::getenv(kTargetVariable) != nullptr ? std::getenv(kTargetVariable) : "";
};

std::vector<std::string> targets() {
  std::vector<std::string> names;
  for (const cpu::Kernels& kernels : cpu::supported_kernels()) names.emplace_back(kernels.target);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, CpuTarget, testing::ValuesIn(targets()), [](const auto& test) { return test.param; });

/// The fastest plan of each tactic and side, with and without terms that share strips.
std::vector<Plan> plan_of_each_kind(const Layer& layer, int64_t tokens) {
  std::vector<Plan> plans = layer.engine().plans(tokens);
  std::set<std::tuple<Tactic, Side, bool>> kinds;
  std::erase_if(plans, [&](const Plan& plan) {
    return !kinds.emplace(plan.tactic, plan.factors.first, plan.pack && plan.pack->padded_m == plan.factors.m).second;
  });
  return plans;
}

Values run_on_threads(const Layer& layer, const Plan& plan, const Values& x, int threads,
                      Activation activation = Activation::none) {
  const Engine& engine = layer.engine();
  const Array input(x, engine.dtype(), Device::cpu());
  const Array output(Values(plan.tokens * engine.spec().shape.out_features(), NAN), engine.dtype(), Device::cpu());
  const Buffer workspace(Device::cpu(), plan.workspace_bytes);
  layer.run(plan, {.x = input.data(),
                   .y = output.data(),
                   .tokens = plan.tokens,
                   .rank = plan.rank,
                   .activation = activation,
                   .workspace = workspace.data(),
                   .workspace_bytes = workspace.size(),
                   .threads = threads});
  return output.read();
}

TEST_P(CpuTarget, IsNamedWithTheDevice) {
  EXPECT_THAT(device_name(Device::cpu()), testing::EndsWith("(" + GetParam() + ")"));
}

TEST_P(CpuTarget, EveryKindOfPlanIsRightAndHasTheSameBitsOnAnyTeam) {
  std::mt19937 random(1);
  const std::vector<Shape> shapes{
      shape_of({8, 8, 16}, {8, 4, 16}, {8, 24}), shape_of({43, 7}, {3, 86}, {19}),
      shape_of({300, 3}, {100, 3}, {8}),   // Rows of y shorter than a vector.
      shape_of({3, 301}, {2500, 2}, {5}),  // Several blocks along n, and several slabs.
      shape_of({1030, 1}, {1, 40}, {6}),   // BF16 rows of whole cells, which are read in place.
      shape_of({701, 1}, {1, 333}, {301}),       shape_of({515}, {129}, {}),
  };
  for (const Shape& shape : shapes) {
    for (const DType dtype : kDTypes) {
      const TestLayer source(random, shape, dtype);
      const Layer layer = source.prepare({});
      for (const int64_t tokens : {1, 11}) {
        const Values x = random_values(random, tokens * shape.in_features(), dtype);
        const Values expected = source.expected(x);
        for (const Plan& plan : plan_of_each_kind(layer, tokens)) {
          SCOPED_TRACE(to_string(shape) + ", " + std::string(to_string(dtype)) + "\n" + to_string(plan));
          const Values alone = run_on_threads(layer, plan, x, 1);
          ASSERT_LT(relative_error(alone, expected), tolerance(dtype));
          for (const int threads : {5, 16}) ASSERT_EQ(run_on_threads(layer, plan, x, threads), alone) << threads;
        }
      }
    }
  }
}

TEST_P(CpuTarget, EveryCascadeIsRightAndHasTheSameBitsOnAnyTeam) {
  std::mt19937 random(5);
  const std::vector<Shape> shapes{
      shape_of({7, 9, 11}, {13, 5, 53}, {3, 5}),  // Odd sums, and a partial vector.
      shape_of({5, 3, 4, 3, 6}, {3, 4, 1, 5, 7}, {2, 3, 2, 1}),
      shape_of({1, 16, 600}, {12, 3, 2}, {2, 2}),  // Several slabs.
      shape_of({37, 64, 2}, {2, 60, 16}, {7, 9}),  // Several chunks.
  };
  for (const Shape& shape : shapes) {
    for (const DType dtype : kDTypes) {
      const TestLayer source(random, shape, dtype);
      const Layer layer = source.prepare({});
      int cascades = 0;
      for (const auto& [tokens, rank] : {std::pair<int64_t, int64_t>{1, kFullRank}, {5, kFullRank}, {3, 1}}) {
        const Values x = random_values(random, tokens * shape.in_features(), dtype);
        const Values expected = source.expected(x, rank);
        for (const Plan& plan : layer.engine().plans(tokens, rank)) {
          if (plan.tactic != Tactic::cascade) continue;
          ++cascades;
          SCOPED_TRACE(to_string(shape) + ", " + std::string(to_string(dtype)) + "\n" + to_string(plan));
          const Values alone = run_on_threads(layer, plan, x, 1);
          ASSERT_LT(relative_error(alone, expected), tolerance(dtype));
          for (const int threads : {3, 16}) ASSERT_EQ(run_on_threads(layer, plan, x, threads), alone) << threads;
        }
      }
      EXPECT_GT(cascades, 0) << to_string(shape);
    }
  }
}

TEST(Cpu, RanksBelowTheModesCostLessThanAnyCut) {
  const Engine engine({shape_of({16, 16, 16}, {16, 16, 16}, {16, 16}), DType::f32}, {});
  const Plan plan = engine.plan(1, 2, 0);
  EXPECT_EQ(plan.tactic, Tactic::cascade);
  EXPECT_EQ(plan.flops, 2 * 4096 * 16 * (2 + 2 * 2 + 2));
}

TEST_P(CpuTarget, ActivationsHoldFarIntoBothTails) {
  std::mt19937 random(2);
  TestLayer identity(random, shape_of({1}, {1}, {}), DType::f32, false);
  identity.cores = {{1}};
  const Layer layer = identity.prepare({});
  const Values x = rounded({-3e38, -200, -9, -3, -0.5, -1e-4, 0, 1e-4, 0.5, 3, 9, 200, 3e38}, DType::f32);
  const Plan plan = layer.engine().plan(std::ssize(x));
  const Values gelu = run_on_threads(layer, plan, x, 1, Activation::gelu);
  const Values silu = run_on_threads(layer, plan, x, 1, Activation::silu);
  for (size_t i = 0; i < x.size(); ++i) {
    const double bound = 1e-6 * std::abs(std::max(x[i], -1.0));
    EXPECT_NEAR(gelu[i], x[i] * std::erfc(-x[i] / std::sqrt(2.0)) / 2, bound) << x[i];
    EXPECT_NEAR(silu[i], x[i] / (1 + std::exp(-x[i])), bound) << x[i];
  }
}

TEST_P(CpuTarget, NanAndInfinityPassThrough) {
  std::mt19937 random(2);
  for (const DType dtype : kDTypes) {
    TestLayer halving(random, shape_of({1}, {1}, {}), dtype, false);
    halving.cores = {{0.5}};
    const Layer layer = halving.prepare({});
    EXPECT_THAT(run_on_threads(layer, layer.engine().plan(4), {NAN, INFINITY, -INFINITY, 3}, 1),
                testing::ElementsAre(testing::IsNan(), INFINITY, -INFINITY, 1.5));
  }
}

TEST_P(CpuTarget, AnUnknownNameIsRefusedWithTheKnownOnes) {
  setenv(kTargetVariable, "AVX9", 1);
  expect_error([] { device_name(Device::cpu()); }, "TTFUSE_CPU_TARGET is AVX9");
  expect_error([] { device_name(Device::cpu()); }, GetParam());
}

/// With no cancellation, a running sum is at its largest beside each new product.
TEST(Cpu, MillionsOfInputsStayAccurate) {
  std::mt19937 random(3);
  TestLayer source(random, shape_of({int64_t{1} << 21}, {1}, {}), DType::f32, false);
  Values x = random_values(random, source.shape.in_features(), DType::f32);
  for (Values* values : {&x, source.cores.data()}) {
    for (double& value : *values) value = std::abs(value);
  }
  const Layer layer = source.prepare({});
  for (const Plan& plan : plan_of_each_kind(layer, 1)) {
    EXPECT_LT(relative_error(run(layer, plan, x), source.expected(x)), tolerance(DType::f32)) << to_string(plan);
  }
}

TEST(Cpu, EveryTacticFitsAStackOfOneMebibyte) {
  const auto run_all = [](void* /*unused*/) -> void* {
    std::mt19937 random(4);
    for (const Shape& shape : {shape_of({3, 4, 5}, {5, 4, 3}, {kMaxBond, 7}), shape_of({8, 8, 8}, {8, 8, 8}, {2, 2})}) {
      const TestLayer source(random, shape, DType::bf16);
      const Layer layer = source.prepare({});
      const Values x = random_values(random, 5 * shape.in_features(), DType::bf16);
      for (const Plan& plan : plan_of_each_kind(layer, 5)) {
        EXPECT_LT(relative_error(run_on_threads(layer, plan, x, 1), source.expected(x)), tolerance(DType::bf16));
      }
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, size_t{1} << 20), 0);
  // An overflow by a whole scratch array would step over the usual guard of one page.
  ASSERT_EQ(pthread_attr_setguardsize(&attributes, size_t{1} << 20), 0);
  ASSERT_EQ(pthread_create(&thread, &attributes, run_all, nullptr), 0);
  EXPECT_EQ(pthread_join(thread, nullptr), 0);
  pthread_attr_destroy(&attributes);
}

}  // namespace
}  // namespace ttfuse::test
