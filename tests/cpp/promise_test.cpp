// The promises of a prepared layer. "Never stale" belongs to the PyTorch module and is tested there.
#include <cmath>
#include <thread>

#include "allocation_count.hpp"
#include "expect_error.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(Promise);

const Shape kThreeCores = shape_of({4, 6, 16}, {6, 4, 16}, {11, 16});

std::vector<Shape> demanding_shapes() {
  return {shape_of({8, 8, 64}, {8, 8, 64}, {16, 16}),
          shape_of({16, 16, 16}, {16, 16, 16}, {40, 40}),  // No cut's halves fit the limit.
          shape_of({8, 8, 8, 16}, {16, 8, 14, 16}, {32, 32, 32}),
          shape_of({4096, 1}, {1, 11008}, {300}),
          shape_of({1, 50021}, {10007, 1}, {8}),
          shape_of({4099}, {4099}, {}),
          shape_of(Sizes(12, 2), Sizes(12, 2), Sizes(11, 9))};
}

TEST_P(Promise, EveryRankSlicesAllBonds) {
  std::mt19937 random(1);
  for (const DType dtype : kDTypes) {
    const TestLayer source(random, kThreeCores, dtype);
    const Layer layer = source.prepare({.device = GetParam()});
    const Values x = random_values(random, 5 * kThreeCores.in_features(), dtype);
    for (int64_t rank = 1; rank <= 17; ++rank) {
      const Values expected = source.expected(x, rank);
      for (const size_t workspace : {size_t{0}, kAnyWorkspace}) {
        EXPECT_LT(relative_error(run(layer, layer.engine().plan(5, rank, workspace), x), expected), tolerance(dtype))
            << rank;
      }
    }
  }
}

TEST_P(Promise, UndeclaredRanksAreRefused) {
  std::mt19937 random(2);
  const Layer layer = TestLayer(random, kThreeCores, DType::bf16).prepare({.device = GetParam()}, {3, 16});
  EXPECT_EQ(layer.engine().plan(1, 3).rank, 3);
  EXPECT_EQ(layer.engine().plan(1, 99).rank, 16);
  expect_error([&] { return layer.engine().plan(1, 4); },
               "rank is 4, expected one of the layer's declared ranks [3, 16]");
}

TEST_P(Promise, ResidentBytesStayWithinTheLimit) {
  for (const Shape& shape : demanding_shapes()) {
    for (const DType dtype : kDTypes) {
      const size_t limit = std::max({4 * shape.parameters() * size_of(dtype),
                                     shape.in_features() * shape.out_features() * size_of(dtype) / 8, size_t{1} << 20});
      EXPECT_LE(Engine({shape, dtype, true}, {.device = GetParam()}).resident_bytes(), limit) << to_string(shape);
    }
  }
}

TEST_P(Promise, FullAndDeclaredRanksArePackedBeforehand) {
  const Engine engine({demanding_shapes()[0], DType::bf16, false, {3, 5, 16}}, {.device = GetParam()});
  for (const int64_t rank : {3, 5, 16}) EXPECT_TRUE(engine.plan(16, rank).pack_offset) << rank;
}

TEST_P(Promise, EveryRankHasAPlanWithoutWorkspace) {
  for (const Shape& shape : demanding_shapes()) {
    const Engine engine({shape, DType::f16}, {.device = GetParam()});
    for (const int64_t rank : {int64_t{1}, int64_t{7}, kFullRank}) {
      for (const int64_t tokens : {1, 100'000}) EXPECT_EQ(engine.plan(tokens, rank, 0).workspace_bytes, 0);
    }
  }
}

/// Capture fails on any allocation, host copy or wait, and time_us captures on a GPU.
TEST_P(Promise, SwitchingRankNeitherAllocatesNorWaits) {
  std::mt19937 random(3);
  const Layer layer = TestLayer(random, kThreeCores, DType::f16).prepare({.device = GetParam()});
  const Array x(random_values(random, 9 * kThreeCores.in_features(), DType::f16), DType::f16, GetParam());
  const Array y(Values(9 * kThreeCores.out_features()), DType::f16, GetParam());
  const Buffer workspace(GetParam(), size_t{8} << 20);
  const auto every_rank = [&](Stream stream, int64_t tokens) {
    for (int64_t rank = 1; rank <= 16; ++rank) {
      layer.run({.x = x.data(),
                 .y = y.data(),
                 .tokens = tokens,
                 .rank = rank,
                 .workspace = workspace.data(),
                 .workspace_bytes = workspace.size(),
                 .stream = stream});
    }
  };
  every_rank(nullptr, 8);  // The driver allocates when it first loads a kernel.
  const int64_t before = allocation_count();
  every_rank(nullptr, 7);
  EXPECT_EQ(allocation_count(), before);
  EXPECT_GT(time_us(GetParam(), [&](Stream stream) { every_rank(stream, 9); }), 0);
}

TEST_P(Promise, ThreadsGetTheSameBits) {
  std::mt19937 random(4);
  const Layer layer = TestLayer(random, kThreeCores, DType::bf16).prepare({.device = GetParam()});
  const Values x = random_values(random, 33 * kThreeCores.in_features(), DType::bf16);
  std::vector<Values> alone;
  for (int64_t rank = 1; rank <= 16; ++rank) alone.push_back(run(layer, layer.engine().plan(33, rank), x));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int first = 0; first < 4; ++first) {
    threads.emplace_back([&, first] {
      for (int i = 0; i < 32; ++i) {
        const int rank = 1 + (5 * first + i) % 16;
        EXPECT_EQ(run(layer, layer.engine().plan(33, rank), x), alone[rank - 1]);
      }
    });
  }
}

/// The best plan of each tactic.
void expect_accurate_in_fp16(const TestLayer& source, Device device, const Values& x) {
  const Layer layer = source.prepare({.device = device, .dtype = DType::f16});
  const Values expected = source.expected(x);
  std::vector<Tactic> seen;
  for (const Plan& plan : layer.engine().plans(std::ssize(x) / source.shape.in_features())) {
    if (std::ranges::contains(seen, plan.tactic)) continue;
    seen.push_back(plan.tactic);
    EXPECT_LT(relative_error(run(layer, plan, x), expected), tolerance(DType::f16)) << to_string(plan);
  }
}

/// Moves a different power of two across each index of the first and the last bond, which leaves W as it is.
void spread_scale(TestLayer& layer, int most_bits) {
  for (const size_t bond : {size_t{1}, layer.cores.size() - 1}) {
    const int64_t size = layer.shape.cores()[bond].rank_left;
    const auto bits = [&](int64_t index) { return static_cast<int>(index % 3 - 1) * most_bits; };
    Values& left = layer.cores[bond - 1];
    Values& right = layer.cores[bond];
    for (int64_t i = 0; i < std::ssize(left); ++i) left[i] = std::ldexp(left[i], bits(i % size));
    for (int64_t i = 0; i < std::ssize(right); ++i)
      right[i] = std::ldexp(right[i], -bits(i / (std::ssize(right) / size)));
  }
  for (Values& core : layer.cores) core = rounded(core, layer.dtype);
}

TEST_P(Promise, Fp16HoldsHoweverTheScaleIsSpread) {
  std::mt19937 random(5);
  for (const Shape& shape : {shape_of({8, 8, 24}, {4, 8, 16}, {8, 8}), shape_of({2048, 1}, {1, 96}, {9})}) {
    for (const auto& [core_dtype, bits] : {std::pair{DType::f16, 5}, std::pair{DType::f32, 20}}) {
      TestLayer source(random, shape, core_dtype, false);
      spread_scale(source, bits);
      expect_accurate_in_fp16(source, GetParam(), random_values(random, 4 * shape.in_features(), DType::f16, 1e-3));
      Values outliers = random_values(random, 4 * shape.in_features(), DType::f16);
      for (size_t i = 0; i < outliers.size(); i += 301) outliers[i] = 60000;
      expect_accurate_in_fp16(source, GetParam(), outliers);
      // W itself is now below FP16's normal range.
      for (double& value : source.cores.back()) value /= 4096;
      source.cores.back() = rounded(source.cores.back(), core_dtype);
      expect_accurate_in_fp16(source, GetParam(), random_values(random, 4 * shape.in_features(), DType::f16, 8000));
    }
  }
}

TEST_P(Promise, ZeroTokensTouchNothing) {
  const Engine engine({kThreeCores, DType::f32}, {.device = GetParam()});
  const Buffer resident(GetParam(), engine.resident_bytes());
  const Plan plan = engine.plan(0);
  EXPECT_EQ(plan.workspace_bytes, 0);
  EXPECT_NO_THROW(engine.run(plan, resident.data(), {.tokens = 0}));
}

TEST_P(Promise, BadCallsAreRefusedByName) {
  std::mt19937 random(6);
  const Layer layer = TestLayer(random, kThreeCores, DType::f32).prepare({.device = GetParam()});
  const Buffer memory(GetParam(), 1 << 16);
  std::byte* x = memory.data();
  std::byte* y = x + (1 << 15);
  expect_error([&] { layer.run({.y = y, .tokens = 1}); }, "x is a null pointer");
  expect_error([&] { layer.run({.x = x + 1, .y = y, .tokens = 1}); }, "expected a multiple of 4 bytes");
  expect_error([&] { layer.run({.x = x, .y = x + 4, .tokens = 1}); }, "y overlaps x");
  expect_error([&] { layer.run({.x = x, .y = y, .tokens = 1, .residual = y + 4}); }, "residual overlaps y");
  expect_error([&] { layer.run({.x = x, .y = y, .tokens = -1}); }, "-1 tokens");
  expect_error([&] { layer.run({.x = x, .y = y, .tokens = 1, .rank = 0}); }, "rank is 0");
  expect_error([&] { layer.run({.x = x, .y = y, .tokens = 2, .x_stride = 7}); }, "row stride of 7");
  expect_error([&] { layer.run(layer.engine().plan(2), {.x = x, .y = y, .tokens = 3}); }, "the plan is for 2");
  const Engine other({kThreeCores, DType::bf16}, {.device = GetParam()});
  expect_error([&] { layer.run(other.plan(1), {.x = x, .y = y, .tokens = 1}); }, "another layer");
}

}  // namespace
}  // namespace ttfuse::test
