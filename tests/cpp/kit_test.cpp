#include <thread>

#include "allocation_count.hpp"
#include "expect_error.hpp"
#include "test_layer.hpp"
#include "ttfuse/ops/host.hpp"
#include "ttfuse/ops/instance.hpp"
#include "ttfuse/ops/registry.hpp"

namespace ttfuse::ops {
namespace {

using test::Values;

const Definition& tt_definition() { return built_in_operators().find("tensorrt_llm::QTensorFormerPlugin_TRT"); }

/// The fields of a random TT layer, which borrow from it.
struct TTFields {
  std::mt19937 random{1};
  test::TestLayer layer{random, test::shape_of({4, 3, 8}, {5, 4, 6}, {4, 4}), DType::f32};
  Values cores;
  std::vector<int32_t> numbers{4, 3, 8, 5, 4, 6, 4};
  std::vector<Field> fields;

  TTFields() {
    for (const Values& core : layer.cores) cores.insert(cores.end(), core.begin(), core.end());
    fields = {{"cores", Type::f64, cores.data(), std::ssize(cores)},
              {"bias", Type::f64, layer.bias.data(), std::ssize(layer.bias)},
              {"in_modes", Type::i32, &numbers[0], 3},
              {"out_modes", Type::i32, &numbers[3], 3},
              {"max_tt_rank", Type::i32, &numbers[6], 1}};
  }

  [[nodiscard]] Instance instance(std::initializer_list<Field> more = {}) const {
    std::vector<Field> all = fields;
    all.insert(all.end(), more);
    return {tt_definition(), read_fields(tt_definition(), all)};
  }
};

TEST(Dim, DividesTowardsEachInfinity) {
  for (int a = -7; a <= 7; ++a) {
    for (const int b : {-3, -1, 2, 7}) {
      EXPECT_EQ(floor_div(a, b).known(), std::floor(1.0 * a / b));
      EXPECT_EQ(ops::ceil_div(a, b).known(), std::ceil(1.0 * a / b));
    }
  }
  expect_error([] { return floor_div(1, 0); }, "divides 1 by 0");
  expect_error([] { return Dim(int64_t{1} << 62) * 2; }, "does not fit in 64 bits");
}

TEST(Dim, OnlyAKnownZeroCannotHold) {
  EXPECT_TRUE(may_hold(equal(Dim::symbol(0), 3)));
  EXPECT_TRUE(may_hold(less(2, 3)));
  EXPECT_FALSE(may_hold(less(3, 3)));
  EXPECT_EQ(to_string({Dim::symbol(0) + 1, 3}), "[?, 3]");
}

TEST(Dim, ACountedSizeStaysWithinItsBound) {
  const Dim twice = Dim::counted(1, 5, 10) * 2;
  EXPECT_EQ(twice.evaluate(), 20);
  EXPECT_EQ(twice.evaluate([](int64_t output) { return 2 + output; }), 6);
  expect_error([&] { return twice.evaluate([](int64_t) { return 11; }); }, "counts 11, expected 0 to its bound of 10");
}

TEST(Registry, RefusesASecondNameAndContradictions) {
  const Definition valid = built_in_operators().find("ttfuse::add_scalar");
  const auto expect_refusal = [&](const std::function<void(Definition&)>& change, const std::string& message) {
    Registry registry{valid};
    Definition changed = valid;
    change(changed);
    expect_error([&] { registry.add(changed); }, message);
  };
  expect_refusal([](Definition& d) { d.version = "2"; }, "ttfuse::add_scalar is already registered");
  expect_refusal([](Definition& d) { d.name = "a b"; }, "expected letters, digits and underscores");
  expect_refusal([](Definition& d) { d.attributes[1].name = "x"; }, "'x', but that name is taken");
  expect_refusal([](Definition& d) { d.attributes.push_back(required<double>("late")); }, "after one with a default");
  expect_refusal([](Definition& d) { d.inputs[0].optional = true; }, "must start with a required input");
  expect_refusal([](Definition& d) { d.inputs[0].revision = 1; }, "adds the input 'x', expected it to be optional");
  expect_refusal([](Definition& d) { d.attributes[0].revision = 1; }, "expected it to have a default");
  expect_refusal([](Definition& d) { d.combinations[1].pop_back(); }, "a combination of 1 formats");
  expect_refusal([](Definition& d) { d.outputs[0].aliased_input = 1; }, "aliases input 1");
  expect_error([] { return built_in_operators().find("nonzero"); }, "\"ttfuse::nonzero\"");
}

TEST(Kit, ChecksAShapeFunctionAgainstItsDefinition) {
  struct Fixed final : Operator {
    Descriptions results;
    [[nodiscard]] Descriptions outputs(const Descriptions& /*inputs*/) const override { return results; }
    void run(const Task& /*task*/) const override {}
  } op;
  const auto expect_refusal = [&](std::string_view name, Descriptions results, const std::string& message) {
    op.results = std::move(results);
    expect_error([&] { describe_outputs(built_in_operators().find(name), op, {{Type::f32, {3}}}); }, message);
  };
  expect_refusal("ttfuse::add_scalar", {{Type::f16, {3}}}, "other outputs than the operator's combinations");
  expect_refusal("ttfuse::add_scalar_", {{Type::f32, {4}}}, "differs in format or shape from the input");
  expect_refusal("ttfuse::nonzero", {{Type::i32, {Dim::counted(0, 1, 3)}}, {Type::i64, {}}}, "counted in output 0");
}

TEST(Fields, BadOnesAreNamed) {
  const TTFields tt;
  const int64_t zero = 0;
  const std::array<int64_t, 2> bonds{4, 5};
  const auto expect_refusal = [&](Field field, const std::string& message) {
    expect_error([&] { return tt.instance({field}); }, message);
  };
  expect_refusal({"rank", Type::i64, &zero, 1}, "there is a field \"rank\", expected one of [\"cores\"");
  expect_refusal(tt.fields[2], "'in_modes' is given twice");
  expect_refusal({"active_rank", Type::i64, &zero, 1}, "active_rank is 0, expected at least 1");
  expect_refusal({"active_rank", Type::i32, &zero, 2}, "has 2 values, expected 1");
  expect_refusal({"active_rank", Type::f64, &zero, 1}, "holds float64, expected integers");
  expect_refusal({"ranks", Type::i64, nullptr, 1}, "is a null pointer");
  expect_refusal({"ranks", Type::i64, &zero, -1}, "has -1 values");
  expect_refusal({"bonds", Type::i64, bonds.data(), 2}, "expected none above the max_tt_rank of 4");
  expect_refusal({"activation", Type::character, "tanh", 4}, "activation is \"tanh\"");
  expect_refusal({"activation", Type::character, "relu\0x", 6}, "a NUL inside");
}

TEST(Fields, SavingAgainChangesNothingAndAnyChangedByteIsRefused) {
  const Instance first = TTFields().instance();
  std::vector<Field> saved(first.saved_fields().rbegin(), first.saved_fields().rend());
  const Instance second(tt_definition(), SavedFields::read(tt_definition(), saved));
  const auto bytes_of = [](const Field& field) {
    return std::string(static_cast<const char*>(field.data), field.count * size_of(field.type));
  };
  EXPECT_TRUE(std::ranges::equal(first.saved_fields(), second.saved_fields(), {}, bytes_of, bytes_of));

  for (Field& field : saved) {
    const Field original = field;
    for (size_t at = 0; at < bytes_of(original).size(); at += 1 + at / 16) {
      std::string damaged = bytes_of(original);
      damaged[at] ^= 1;
      field.data = damaged.data();
      EXPECT_THROW(SavedFields::read(tt_definition(), saved), Error) << field.name << " at " << at;
    }
    field = original;
  }
}

TEST(Fields, AnEmptyArrayOfAnyTypeIsNoArray) {
  TTFields tt;
  tt.fields.erase(tt.fields.begin() + 1);
  EXPECT_EQ(tt.instance({{"bias", Type::f16, nullptr, 0}}).timing_id(), tt.instance().timing_id());
}

TEST(Instance, AdmitsAFormatFromThoseBeforeIt) {
  const Instance tt = TTFields().instance();
  const auto admits = [&](std::vector<Format> formats, size_t inputs) { return tt.admits(formats, inputs); };
  EXPECT_TRUE(admits({{Type::bf16}, {Type::bf16}}, 1));
  EXPECT_TRUE(admits({{Type::f16}, {Type::i32}, {Type::f16}}, 2));
  EXPECT_FALSE(admits({{Type::f16}, {Type::f32}}, 1));
  EXPECT_FALSE(admits({{Type::f16}, {Type::f16}}, 2));
  EXPECT_FALSE(admits({{Type::f32, Layout::channels_last}}, 1));
}

TTFUSE_ON_EACH_DEVICE(Clones);

TEST_P(Clones, ShareTheirStateAndRunQuietlyOnManyThreads) {
  const TTFields tt;
  const Instance original = tt.instance();
  const std::vector<int32_t> tactics = original.tactics(GetParam(), {{Type::f32, {16, 96}}});
  ASSERT_FALSE(tactics.empty());
  std::array<const void*, 3> states{};
  const auto work = [&](size_t thread) {
    Instance clone = original;
    std::mt19937 random(thread);
    for (const int64_t tokens : {16, 1, 11, 70}) {
      const Values values = test::random_values(random, tokens * 96, DType::f32);
      const test::Array x(values, DType::f32, GetParam());
      const test::Array y(Values(tokens * 120), DType::f32, GetParam());
      const std::array addresses{x.data(), y.data()};
      clone.set_inputs(GetParam(), {{Type::f32, {tokens, 96}}});
      clone.set_tactic(tactics[(thread + tokens) % tactics.size()]);
      const auto run = [&] { clone.run(&addresses[0], &addresses[1], nullptr, nullptr); };
      if (GetParam().is_cuda()) run();  // The driver allocates when it first loads a kernel.
      const int64_t before = test::allocation_count();
      run();
      EXPECT_EQ(test::allocation_count(), before);
      EXPECT_LT(test::relative_error(y.read(), tt.layer.expected(values)), test::tolerance(DType::f32));
    }
    states[thread] = clone.task().state;
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(states.size());
    for (size_t thread = 0; thread < states.size(); ++thread) threads.emplace_back(work, thread);
  }
  EXPECT_THAT(states, testing::Each(testing::AllOf(testing::NotNull(), states[0])));
}

TEST(Instance, DoesNotRunAfterShapesWereRefused) {
  Instance tt = TTFields().instance();
  tt.set_inputs(Device::cpu(), {{Type::f32, {2, 96}}});
  expect_error([&] { tt.set_inputs(Device::cpu(), {{Type::f32, {2, 96}}, {Type::i32, {3}}}); },
               "active_ranks has shape [3], expected one element or [2]");
  expect_error([&] { tt.run(nullptr, nullptr, nullptr, nullptr); }, "before its inputs' shapes were set");
}

}  // namespace
}  // namespace ttfuse::ops
