// Ranks that the kernels read from the device: one a call, or one a token.
#include <cmath>
#include <map>
#include <set>

#include "expect_error.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

TTFUSE_ON_EACH_DEVICE(DeviceRank);

constexpr size_t kAmple = size_t{64} << 20;

/// Rows of NaN for the ranks that are not allowed.
Values expected_rows(const TestLayer& source, const Sizes& declared, const Values& x,
                     const std::vector<int32_t>& ranks) {
  const int64_t width = source.shape.out_features();
  std::map<int32_t, Values> by_rank;
  Values y;
  for (int64_t token = 0; token < std::ssize(x) / source.shape.in_features(); ++token) {
    const int32_t rank = ranks[token % ranks.size()];
    const bool is_declared =
        declared.empty() || std::ranges::contains(declared, std::min<int64_t>(rank, source.shape.full_rank()));
    if (rank < 1 || !is_declared) {
      y.insert(y.end(), width, NAN);
      continue;
    }
    if (!by_rank.contains(rank)) by_rank[rank] = source.expected(x, rank);
    y.insert(y.end(), by_rank[rank].begin() + token * width, by_rank[rank].begin() + (token + 1) * width);
  }
  return y;
}

/// The plans are for the same call.
void check_plans(std::mt19937& random, const TestLayer& source, const Layer& layer, const Sizes& declared,
                 const std::vector<Plan>& plans, const std::vector<int32_t>& ranks) {
  const int64_t tokens = plans.front().tokens;
  const Device device = layer.engine().device();
  const Values x = random_values(random, tokens * source.shape.in_features(), source.dtype);
  Values expected = expected_rows(source, declared, x, ranks);
  const Values residual = random_values(random, std::ssize(expected), source.dtype, 0.1);
  std::ranges::transform(expected, residual, expected.begin(), std::plus{});
  Buffer on_device(device, ranks.size() * sizeof(int32_t));
  on_device.upload(ranks.data());
  const Array input(x, source.dtype, device);
  for (const Plan& plan : plans) {
    const Array output(residual, source.dtype, device);
    const Buffer workspace(device, plan.workspace_bytes);
    layer.run(plan, {.x = input.data(),
                     .y = output.data(),
                     .tokens = tokens,
                     .residual = output.data(),
                     .workspace = workspace.data(),
                     .workspace_bytes = workspace.size(),
                     .rank_source = plan.rank_source,
                     .device_ranks = reinterpret_cast<const int32_t*>(on_device.data())});
    Values found;
    ASSERT_NO_THROW(found = output.read()) << to_string(source.shape) << "\n" << to_string(plan);
    Values wanted = expected;
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_EQ(std::isnan(found[i]), std::isnan(wanted[i])) << to_string(source.shape) << "\n" << to_string(plan);
      if (std::isnan(found[i])) found[i] = wanted[i] = 0;
    }
    ASSERT_LT(relative_error(found, wanted), tolerance(source.dtype)) << to_string(source.shape) << "\n"
                                                                      << to_string(plan);
  }
}

void check(std::mt19937& random, const TestLayer& source, const Layer& layer, const Sizes& declared, RankSource from,
           int64_t tokens, const std::vector<int32_t>& ranks) {
  std::vector<Plan> plans = varied_plans(random, layer.engine().plans(tokens, from), 3);
  plans.push_back(layer.engine().plan(tokens, from, 0));
  check_plans(random, source, layer, declared, plans, ranks);
}

TEST_P(DeviceRank, EachTokenGetsItsRankOrNan) {
  std::mt19937 random(1);
  const std::vector<Shape> shapes{shape_of({4, 6, 16}, {6, 4, 16}, {11, 16}), shape_of({64, 3}, {2, 72}, {16}),
                                  shape_of({86, 3}, {3, 43}, {16}), shape_of({96, 1}, {1, 200}, {16}),
                                  shape_of({12, 9, 1}, {1, 1, 70}, {12, 16})};
  int round = 0;
  for (const Shape& shape : shapes) {
    for (const DType dtype : kDTypes) {
      const TestLayer source(random, shape, dtype, ++round % 3 != 0);
      const Sizes declared = round % 2 == 0 ? Sizes{1, 3, 4, 16} : Sizes{};
      const Layer layer =
          source.prepare({.device = GetParam(), .max_resident_bytes = kAmple, .device_ranks = true}, declared);
      for (const int64_t tokens : {3, 70}) {
        std::vector<int32_t> ranks(tokens);
        for (int32_t& rank : ranks) rank = pick(random, {1, 1, 3, 3, 4, 7, 16, 16, 99, 0, INT32_MIN});
        check(random, source, layer, declared, RankSource::per_token, tokens, ranks);
        for (const int32_t rank : {0, 3, INT32_MAX})
          check(random, source, layer, declared, RankSource::device, tokens, {rank});
      }
    }
  }
}

TEST_P(DeviceRank, EachClusterSharesOutEvenFewerTermsThanBlocks) {
  constexpr int64_t kTokens = 5;
  std::mt19937 random(4);
  std::set<std::tuple<Tactic, RankSource, int>> seen;
  for (const Shape& shape : {shape_of({64, 64}, {64, 16}, {9}), shape_of({600, 1}, {1, 600}, {40})}) {
    const Sizes declared{1, 3, shape.full_rank()};
    for (const DType dtype : {DType::f16, DType::f32}) {
      const TestLayer source(random, shape, dtype);
      const Layer layer =
          source.prepare({.device = GetParam(), .max_resident_bytes = kAmple, .device_ranks = true}, declared);
      for (const RankSource from : {RankSource::device, RankSource::per_token}) {
        for (const int split : {2, 8}) {
          std::vector<Plan> plans = layer.engine().plans(kTokens, from);
          std::erase_if(plans, [&](const Plan& plan) { return plan.tiling.split != split; });
          if (plans.empty()) continue;
          plans = varied_plans(random, plans, 2);
          for (const Plan& plan : plans) seen.insert({plan.tactic, from, split});
          if (from == RankSource::per_token) {
            check_plans(random, source, layer, declared, plans, {3, 40, 0, 1, 2});
          } else {
            for (const int32_t rank : {0, 3, 40}) check_plans(random, source, layer, declared, plans, {rank});
          }
        }
      }
    }
  }
  if (seen.empty()) GTEST_SKIP() << "no clusters on this device";
  EXPECT_TRUE(seen.contains({Tactic::kron, RankSource::device, 8}));
  EXPECT_TRUE(seen.contains({Tactic::kron, RankSource::per_token, 8}));
  EXPECT_TRUE(seen.contains({Tactic::lowrank, RankSource::device, 8}));
}

TEST_P(DeviceRank, EveryKronKernelTakesItsRank) {
  if (!GetParam().is_cuda()) GTEST_SKIP() << "the CPU has no kernels for ranks on the device";
  std::mt19937 random(5);
  const Sizes declared{1, 3, 9};
  size_t checked = 0;
  // Between them, these have packs for every tile on both sides.
  for (const Shape& shape : {shape_of({192, 32}, {16, 64}, {9}), shape_of({64, 64}, {64, 16}, {9})}) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const TestLayer source(random, shape, dtype);
      const Layer layer =
          source.prepare({.device = GetParam(), .max_resident_bytes = kAmple, .device_ranks = true}, declared);
      std::vector<Plan> plans = layer.engine().plans(13, RankSource::device);
      std::erase_if(plans, [](const Plan& plan) { return plan.tactic != Tactic::kron; });
      if (plans.empty()) continue;
      plans = varied_plans(random, plans, plans.size());
      checked += plans.size();
      for (const int32_t rank : {2, 3, 9}) check_plans(random, source, layer, declared, plans, {rank});
    }
  }
  EXPECT_GT(checked, 4);
}

/// A pack with an 8-bit copy pads these 48 columns further than one without.
TEST_P(DeviceRank, AllowingEightBitsChangesNoRank) {
  std::mt19937 random(6);
  const Sizes declared{2, 4, 8};
  const TestLayer source(random, shape_of({8, 8, 48}, {8, 8, 64}, {8, 8}), DType::bf16);
  for (const Format compute : {Format::fp8_e4m3, Format::int8}) {
    const Layer layer = source.prepare({.device = GetParam(), .device_ranks = true, .compute = compute}, declared);
    check(random, source, layer, declared, RankSource::per_token, 9, {2, 4, 8, 8, 4, 2, 2, 4, 8});
  }
}

/// Blocks then go through their tokens in several windows, and decode needs several launches.
TEST_P(DeviceRank, ManyTokensGetTheirRanks) {
  std::mt19937 random(2);
  const TestLayer source(random, shape_of({2, 8}, {2, 8}, {5}), DType::bf16);
  const Layer layer = source.prepare({.device = GetParam(), .device_ranks = true});
  std::vector<int32_t> ranks(66'000);
  for (int32_t& rank : ranks) rank = pick(random, {1, 2, 5});
  check(random, source, layer, {}, RankSource::per_token, std::ssize(ranks), ranks);
}

TEST_P(DeviceRank, OneRankForManyTokensMayRebuild) {
  std::mt19937 random(3);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const TestLayer source(random, shape_of({4, 4, 10}, {4, 4, 12}, {20, 40}), dtype);
    const Sizes declared{3, 11, 20, 40};
    const Layer layer =
        source.prepare({.device = GetParam(), .max_resident_bytes = kAmple, .device_ranks = true}, declared);
    if (GetParam().is_cuda()) {
      EXPECT_EQ(layer.engine().plan(4096, RankSource::device).tactic, Tactic::rebuild);
    }
    for (const int32_t rank : {0, 3, 5, 11, 20, 99})
      check(random, source, layer, declared, RankSource::device, 40, {rank});
  }
}

TEST_P(DeviceRank, NeedsALayerPreparedForIt) {
  const Engine engine({shape_of({4, 4}, {4, 4}, {2}), DType::f16}, {.device = GetParam()});
  expect_error([&] { return engine.plan(1, RankSource::device); }, "not prepared with device_ranks");
}

TEST_P(DeviceRank, PreparingNamesTheBytesThatItNeeds) {
  const LayerSpec spec{shape_of({16, 16, 16}, {16, 16, 16}, {40, 40}), DType::bf16};
  const Options options{.device = GetParam(), .device_ranks = true};
  if (GetParam().is_cuda()) {
    expect_error([&] { Engine(spec, options); }, "resident bytes for this layer's 40 ranks, but the limit is 4194304");
  } else {
    EXPECT_EQ(Engine(spec, options).plan(9, RankSource::per_token, 0).workspace_bytes, 0);
  }
}

}  // namespace
}  // namespace ttfuse::test
