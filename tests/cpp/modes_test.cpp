#include "ttfuse/modes.hpp"

#include "expect_error.hpp"

namespace ttfuse {
namespace {

using Sizes = std::vector<int64_t>;

// A change to any of these breaks saved checkpoints.
TEST(Modes, DefaultsNeverChange) {
  EXPECT_EQ(to_string(choose_shape(4096, 4096, 16)), "64x64 -> 64x64, bonds 16");
  EXPECT_EQ(to_string(choose_shape(768, 768, 16)), "24x32 -> 24x32, bonds 16");
  EXPECT_EQ(to_string(choose_shape(768, 3072, 16)), "16x48 -> 48x64, bonds 16");
  EXPECT_EQ(to_string(choose_shape(4096, 11008, 16)), "64x64 -> 64x172, bonds 16");
  EXPECT_EQ(to_string(choose_shape(11008, 4096, 16)), "64x172 -> 64x64, bonds 16");
  EXPECT_EQ(to_string(choose_shape(768, 50257, 16)), "128x6 -> 29x1733, bonds 16");
  EXPECT_EQ(to_string(choose_shape(1, 4096, 16)), "1x1 -> 64x64, bonds 16");
  EXPECT_EQ(to_string(choose_shape(1, 1, 16)), "1x1 -> 1x1, bonds 1");
}

TEST(Modes, PrimeWidthsGiveLowRank) {
  EXPECT_EQ(to_string(choose_shape(4099, 1009, 16)), "4099x1 -> 1x1009, bonds 16");
}

TEST(Modes, KeepEveryWidthWhateverTheRank) {
  for (int64_t in = 1; in <= 100; ++in) {
    for (const int64_t out : {int64_t{1}, int64_t{97}, int64_t{360}, kMaxFeatures}) {
      const Shape shape = choose_shape(in, out, 4);
      EXPECT_EQ(shape.in_features(), in);
      EXPECT_EQ(shape.out_features(), out);
      EXPECT_EQ(shape.in_modes(), choose_shape(in, out, 1).in_modes());
    }
  }
}

TEST(Modes, BalanceTheSideThatIsNotGiven) {
  EXPECT_EQ(choose_shape(4096, 11008, 16, Sizes{8, 64, 8}).out_modes(), (Sizes{16, 43, 16}));
  EXPECT_EQ(choose_shape(72, 6, 4, {}, Sizes{3, 2}).in_modes(), (Sizes{9, 8}));
  EXPECT_EQ(choose_shape(8, 7, 4, Sizes{2, 2, 2}).out_modes(), (Sizes{1, 1, 7}));
  EXPECT_EQ(to_string(choose_shape(8, 7, 4, Sizes{8})), "8 -> 7");
}

TEST(Modes, BondsStopAtWhatTheModesCanUse) {
  EXPECT_EQ(choose_shape(4536, 100, 10, Sizes{2, 2, 2, 567}, Sizes{2, 2, 5, 5}).bonds(), (Sizes{4, 10, 10}));
  EXPECT_EQ(choose_shape(64, 64, kFullRank, Sizes{4, 8, 2}, Sizes{4, 8, 2}).bonds(), (Sizes{16, 4}));
}

TEST(Modes, RefuseWhatCannotBeRight) {
  expect_error([] { choose_shape(64, 64, 4, Sizes{4, 8}); },
               "in_modes [4, 8] multiply to 32, expected in_features, 64");
  expect_error([] { choose_shape(64, 64, 4, {}, Sizes{-8, -8}); }, "out_modes are [-8, -8]");
  expect_error([] { choose_shape(64, 64, 4, Sizes{8, 8}, Sizes{64}); }, "2 input modes and 1 output modes");
  expect_error([] { choose_shape(0, 64, 4); }, "in_features is 0");
  expect_error([] { choose_shape(64, kMaxFeatures + 1, 4); }, "out_features is 16777217");
  expect_error([] { choose_shape(64, 64, 0); }, "max_rank is 0");
}

}  // namespace
}  // namespace ttfuse
