// Random layers, and their dense float64 products computed with none of the library's code.
#pragma once

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "ttfuse/layer.hpp"

namespace ttfuse::test {

using Values = std::vector<double>;
using Sizes = std::vector<int64_t>;

inline constexpr std::array kDTypes{DType::f32, DType::f16, DType::bf16};

/// The promised relative Frobenius error.
constexpr double tolerance(DType dtype) { return dtype == DType::f32 ? 1e-5 : dtype == DType::f16 ? 2e-3 : 1e-2; }

/// NaN if `found` has one.
double relative_error(const Values& found, const Values& expected);

/// Normal values that `dtype` holds exactly.
Values random_values(std::mt19937& random, int64_t count, DType dtype, double scale = 1);
Values rounded(Values values, DType dtype);

inline Shape shape_of(const Sizes& in_modes, const Sizes& out_modes, const Sizes& bonds) {
  return {in_modes, out_modes, bonds};
}

/// Values on a device, `offset` elements into their buffer and between guards of NaN.
class Array {
 public:
  Array(const Values& values, DType dtype, Device device, int64_t offset = 0);

  [[nodiscard]] void* data() const { return buffer_.data() + (kGuard + offset_) * size_of(dtype_); }
  /// Fails the test if a guard has changed.
  [[nodiscard]] Values read() const;

 private:
  static constexpr int64_t kGuard = 128;
  DType dtype_;
  int64_t count_, offset_;
  Buffer buffer_;
};

struct TestLayer {
  Shape shape;
  DType dtype;
  std::vector<Values> cores;
  Values bias;

  TestLayer(std::mt19937& random, Shape shape, DType dtype, bool has_bias = true);

  [[nodiscard]] Layer prepare(Options options, Sizes ranks = {}) const;
  /// Views of `arrays`, which this fills.
  [[nodiscard]] Weights weights(Device device, std::vector<Array>& arrays) const;
  [[nodiscard]] Values dense(int64_t rank) const;
  [[nodiscard]] Values expected(const Values& x, int64_t rank = kFullRank) const;
};

template <class T>
T pick(std::mt19937& random, std::initializer_list<T> choices) {
  return std::data(choices)[random() % choices.size()];
}

/// The best plan, and one drawn from each kind: a tactic, a side, a tile, and whether it uses clusters.
/// There are at most `most` of a tactic.
std::vector<Plan> varied_plans(std::mt19937& random, std::vector<Plan> plans, size_t most);

/// Runs packed rows on `plan`, with as much workspace as it asks for.
Values run(const Layer& layer, const Plan& plan, const Values& x);

/// A test that runs on the CPU, and on the GPU if there is one.
class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam().is_cuda() && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define TTFUSE_ON_EACH_DEVICE(suite)                                                \
  using suite = test::OnEachDevice;                                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(Device::cpu(), Device::cuda()), \
                           [](const auto& test) { return test.param.is_cuda() ? "cuda" : "cpu"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace ttfuse::test
