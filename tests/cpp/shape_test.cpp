#include "ttfuse/shape.hpp"

#include "expect_error.hpp"

namespace ttfuse {
namespace {

using Cores = std::vector<CoreShape>;
const Shape kShape(Cores{{1, 2, 3, 4}, {4, 5, 6, 8}, {8, 7, 1, 1}});

TEST(Shape, DerivesItsSizes) {
  EXPECT_EQ(kShape.in_features(), 18);
  EXPECT_EQ(kShape.out_features(), 70);
  EXPECT_EQ(kShape.full_rank(), 8);
  EXPECT_EQ(kShape.parameters(), 24 + 960 + 56);
  EXPECT_EQ(kShape.parameters(2), 12 + 120 + 14);
  EXPECT_EQ(to_string(kShape), "3x6x1 -> 2x5x7, bonds 4x8");
  EXPECT_EQ(Shape(kShape.in_modes(), kShape.out_modes(), kShape.bonds()), kShape);
}

TEST(Shape, NamesTheBrokenCore) {
  expect_error([] { Shape(Cores{{3, 2, 2, 4}, {4, 2, 2, 1}}); }, "cores.0 has left rank 3, expected 1");
  expect_error([] { Shape(Cores{{1, 2, 2, 4}, {4, 2, 2, 5}}); }, "cores.1 has right rank 5, expected 1");
  expect_error([] { Shape(Cores{{1, 2, 2, 4}, {3, 2, 2, 1}}); }, "cores.1 has left rank 3, expected 4");
  expect_error([] { Shape(Cores{{1, 0, 2, 1}}); }, "cores.0 has shape [1, 0, 2, 1]");
  expect_error([] { Shape(Cores{}); }, "0 cores");
}

TEST(Shape, RefusesSizesPastTheLimits) {
  expect_error([] { Shape(Cores(kMaxCores + 1, {1, 1, 1, 1})); }, "65 cores");
  expect_error([] { Shape(Cores(40, {1, 4, 4, 1})); }, "limit on features");
  expect_error([] { Shape(Cores{{1, 1, 1, kMaxBond + 1}, {kMaxBond + 1, 1, 1, 1}}); }, "limit on a bond");
  expect_error([] { Shape(Cores{{1, kMaxFeatures, kMaxFeatures, 1}}); }, "limit on a core");
}

TEST(Shape, ResolvesTheActiveRank) {
  const std::vector<int64_t> declared{2, 16};
  EXPECT_EQ(kShape.active_rank(3), 3);
  EXPECT_EQ(kShape.active_rank(100), 8);
  EXPECT_EQ(kShape.active_rank(kFullRank, declared), 8);
  expect_error([] { return kShape.active_rank(0); }, "rank is 0, expected at least 1");
  expect_error([&] { return kShape.active_rank(3, declared); }, "declared ranks [2, 16]");
}

TEST(Shape, CountsTokensOverLeadingDimensions) {
  using Sizes = std::vector<int64_t>;
  EXPECT_EQ(kShape.tokens_of(Sizes{18}), 1);
  EXPECT_EQ(kShape.tokens_of(Sizes{4, 5, 18}), 20);
  EXPECT_EQ(kShape.tokens_of(Sizes{4, 0, 18}), 0);
  expect_error([] { return kShape.tokens_of(Sizes{8, 20}); }, "x has shape [8, 20], but input modes [3, 6, 1] need 18");
}

}  // namespace
}  // namespace ttfuse
