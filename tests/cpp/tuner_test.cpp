// Numbered tactics, the race between them, and how winners reach engines. Winners last as long as the process, so each
// test has a shape of its own.
#include "ttfuse/tuner.hpp"

#include <cstdlib>

#include "allocation_count.hpp"
#include "expect_error.hpp"
#include "runtime/choice.hpp"
#include "runtime/tuner_race.hpp"
#include "test_layer.hpp"

namespace ttfuse::test {
namespace {

/// Before any test makes an engine, so that none reads the user's cache.
const int kCacheIsOff = setenv("TTFUSE_TUNING_CACHE", "off", 1);

TTFUSE_ON_EACH_DEVICE(Tuner);

Choice chosen(const Engine& engine, const Call& call) { return choice_of(engine.plan(call), engine.device()); }

TEST_P(Tuner, EveryNumberedTacticIsRight) {
  std::mt19937 random(1);
  const TestLayer source(random, shape_of({4, 6, 8}, {6, 4, 8}, {5, 7}), DType::bf16);
  const Layer layer = source.prepare({.device = GetParam()});
  const Engine& engine = layer.engine();
  const Call call{.tokens = 20, .rank = 4, .workspace_bytes = kAnyWorkspace};
  const Values x = random_values(random, call.tokens * source.shape.in_features(), source.dtype);
  const Values expected = source.expected(x, call.rank);
  const std::vector<Plan> tactics = engine.tactics(call);
  EXPECT_EQ(to_string(tactics.front()), to_string(engine.plan(call)));
  EXPECT_EQ(engine.tactics({.tokens = 20, .rank = 4}).size(), tactics.size());
  for (int number = 0; number < std::ssize(tactics); ++number) {
    const Plan plan = engine.plan(call, number);
    EXPECT_EQ(to_string(plan), to_string(tactics[number]));
    EXPECT_LT(relative_error(run(layer, plan, x), expected), tolerance(source.dtype)) << to_string(plan);
    if (plan.workspace_bytes > 0) {
      expect_error([&] { return engine.plan({.tokens = 20, .rank = 4}, number); }, "of workspace, but the limit is 0");
    }
  }
  expect_error([&] { return engine.plan(call, 99); }, "the tactic is 99, expected 0 to");
}

TEST_P(Tuner, AWinnerReachesExistingEnginesForItsCaseAlone) {
  const LayerSpec spec{shape_of({6, 4, 16}, {8, 4, 8}, {6, 8}), DType::f16};
  const Engine engine(spec, {.device = GetParam()});
  const Engine twin(spec, {.device = GetParam()});
  const Call call{.tokens = 32, .workspace_bytes = kAnyWorkspace};
  const std::array others{Call{.tokens = 33, .workspace_bytes = kAnyWorkspace},
                          Call{.tokens = 32, .rank = 4, .workspace_bytes = kAnyWorkspace}};
  const std::array before{chosen(twin, others[0]), chosen(twin, others[1])};
  const Plan winner = engine.tactics(call).at(1);
  ASSERT_NE(chosen(twin, call), choice_of(winner, GetParam()));

  engine.prefer(call, winner);
  const int64_t allocations = allocation_count();
  const std::array in_bucket{chosen(twin, call), chosen(twin, {.tokens = 31, .workspace_bytes = kAnyWorkspace})};
  EXPECT_EQ(allocation_count(), allocations);
  EXPECT_THAT(in_bucket, testing::Each(choice_of(winner, GetParam())));
  EXPECT_EQ((std::array{chosen(twin, others[0]), chosen(twin, others[1])}), before);
  EXPECT_EQ(twin.plan(32, kFullRank, 0).workspace_bytes, 0);
  EXPECT_EQ(to_string(twin.plan(call, 1)), to_string(winner));
}

TEST_P(Tuner, AWinnerThatMatchesNoPlanIsIgnored) {
  const Engine engine({shape_of({10, 8}, {8, 12}, {3}), DType::bf16}, {.device = GetParam()});
  const Call call{.tokens = 5};
  Plan stale = engine.plan(call);
  const Choice modelled = chosen(engine, call);
  stale.factors.cut = 40;
  engine.prefer(call, stale);
  EXPECT_EQ(chosen(engine, call), modelled);
}

TEST_P(Tuner, KeepsItsWinner) {
  const Engine engine({shape_of({14, 16}, {16, 10}, {4}), DType::bf16, true, {2, 4}},
                      {.device = GetParam(), .device_ranks = true});
  for (const Call& call :
       {Call{.tokens = 3}, Call{.tokens = 300, .rank = 2, .workspace_bytes = kAnyWorkspace},
        Call{.tokens = 40, .workspace_bytes = kAnyWorkspace, .rank_source = RankSource::per_token}}) {
    const Choice modelled = chosen(engine, call);
    const Tuning tuning = tune(engine, call);
    EXPECT_EQ(choice_of(tuning.model_choice.plan, GetParam()), modelled);
    EXPECT_EQ(chosen(engine, call), choice_of(tuning.winner.plan, GetParam()));
    EXPECT_EQ(to_string(engine.plan(call, tuning.winner.number)), to_string(tuning.winner.plan));
    EXPECT_LE(tuning.winner.us, tuning.model_choice.us);
  }
  expect_error([&] { return tune(engine, {}); }, "0 tokens to tune for");
}

TEST(Race, TakesTurnsAndDropsClearLosers) {
  const std::array times{20.0, 10.5, 30.0, 10.0};
  std::vector<size_t> order;
  const RaceResult result = race(times.size(), [&](size_t i) { return times.at(order.emplace_back(i)); });
  EXPECT_EQ(std::tuple(result.winner, result.winner_us, result.favourite_us), std::tuple(3, 10.0, 20.0));
  EXPECT_THAT(std::span(order).first(7), testing::ElementsAre(0, 1, 2, 3, 3, 1, 0));
  EXPECT_EQ(std::ranges::count(order, 2), 1);
}

TEST(Race, TheFavouriteSurvivesATieAndALuckyRival) {
  EXPECT_EQ(race(2, [](size_t i) { return i == 0 ? 10.0 : 9.9; }).winner, 0);
  double rival_us = 5;
  EXPECT_EQ(race(2, [&](size_t i) { return i == 0 ? 10 : std::exchange(rival_us, 11); }).winner, 0);
}

}  // namespace
}  // namespace ttfuse::test
