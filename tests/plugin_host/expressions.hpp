// TensorRT's dimension expressions, each held as its value in every call that the host will make.
#pragma once

#include <list>

#include "host.hpp"

namespace ttfuse::host {

class Expression final : public nvinfer1::IDimensionExpr, nvinfer1::apiv::VDimensionExpr {
 public:
  Expression(std::vector<int64_t> each_call, bool constant, int32_t counted_in = -1)
      : values(std::move(each_call)), size_tensor(counted_in), constant_(constant) {
    mImpl = this;
  }

  [[nodiscard]] bool isConstant() const override { return constant_; }
  [[nodiscard]] int64_t getConstantValue() const override { return values[0]; }
  [[nodiscard]] bool isSizeTensor() const override { return size_tensor >= 0; }

  std::vector<int64_t> values;  ///< For a size tensor, its bound.
  int32_t size_tensor;

 private:
  bool constant_;
};

inline const Expression& held(const nvinfer1::IDimensionExpr& expression) {
  return static_cast<const Expression&>(expression);
}

class ExpressionBuilder final : public nvinfer1::IExprBuilder, nvinfer1::apiv::VExprBuilder {
 public:
  using Base = nvinfer1::IDimensionExpr;

  explicit ExpressionBuilder(size_t calls) : calls_(calls) { mImpl = this; }

  /// Constant if it is the same in every call.
  const Base* input(const std::vector<int64_t>& values) {
    return &made_.emplace_back(values, std::ranges::min(values) == std::ranges::max(values));
  }

  const Base* constant(int64_t value) override { return input(std::vector(calls_, value)); }

  const Base* operation(nvinfer1::DimensionOperation operation, const Base& first, const Base& second) override {
    std::vector<int64_t> values(calls_);
    std::ranges::transform(held(first).values, held(second).values, values.begin(),
                           [&](int64_t a, int64_t b) { return apply(operation, a, b); });
    return &made_.emplace_back(values, first.isConstant() && second.isConstant());
  }

  const Base* declareSizeTensor(int32_t output, const Base& /*typical*/, const Base& bound) override {
    return &made_.emplace_back(held(bound).values, false, output);
  }

 private:
  static int64_t apply(nvinfer1::DimensionOperation operation, int64_t a, int64_t b) {
    const double quotient = b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
    // In the order of DimensionOperation.
    const std::array<int64_t, 9> results{a + b,
                                         a * b,
                                         std::max(a, b),
                                         std::min(a, b),
                                         a - b,
                                         a == b,
                                         a < b,
                                         std::llround(std::floor(quotient)),
                                         std::llround(std::ceil(quotient))};
    return results.at(static_cast<size_t>(operation));
  }

  size_t calls_;
  std::list<Expression> made_;
};

}  // namespace ttfuse::host
