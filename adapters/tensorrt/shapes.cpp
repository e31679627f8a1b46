#include "shapes.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "translate.hpp"
#include "tt/check.hpp"
#include "ttfuse/ops/host.hpp"

namespace ttfuse::tensorrt {
namespace {

using Expression = const nvinfer1::IDimensionExpr*;
using Kind = ops::Dim::Kind;

class Expressions {
 public:
  explicit Expressions(nvinfer1::IExprBuilder& builder) : builder_(builder) {}

  ops::Dim to_dim(Expression expression) {
    if (expression->isConstant()) return expression->getConstantValue();
    symbols_.push_back(expression);
    return ops::Dim::symbol(std::ssize(symbols_) - 1);
  }

  Expression from_dim(const ops::Dim& dim) {
    if (dim.kind() == Kind::number) return builder_.constant(dim.number());
    if (dim.kind() == Kind::symbol) return symbols_.at(dim.number());
    const Expression left = from_dim(dim.left());
    const Expression right = from_dim(dim.right());
    if (dim.kind() == Kind::counted) {
      Expression& declared = counts_[dim.number()];
      if (declared == nullptr) declared = builder_.declareSizeTensor(static_cast<int32_t>(dim.number()), *left, *right);
      return declared;
    }
    using enum nvinfer1::DimensionOperation;
    constexpr std::array kOperations{kSUM, kSUB, kPROD, kFLOOR_DIV, kCEIL_DIV, kMIN, kMAX, kEQUAL, kLESS};
    return builder_.operation(kOperations.at(static_cast<int>(dim.kind()) - static_cast<int>(Kind::sum)), *left,
                              *right);
  }

 private:
  nvinfer1::IExprBuilder& builder_;
  std::vector<Expression> symbols_;
  std::map<int64_t, Expression> counts_;
};

void check_counts(const ops::Definition& definition, size_t inputs, size_t outputs) {
  require(inputs <= definition.inputs.size() && outputs == definition.outputs.size(),
          "there are {} inputs and {} outputs, expected at most {} and exactly {}", inputs, outputs,
          definition.inputs.size(), definition.outputs.size());
}

}  // namespace

void derive_shapes(const ops::Instance& instance, std::span<const nvinfer1::DimsExprs> inputs,
                   std::span<nvinfer1::DimsExprs> outputs, nvinfer1::IExprBuilder& builder) {
  check_counts(instance.definition(), inputs.size(), outputs.size());
  Expressions expressions(builder);
  ops::Descriptions described;
  for (const nvinfer1::DimsExprs& input : inputs) {
    // No types are given here, and any will do for the shapes.
    const ops::Format format = instance.definition().combinations[0][described.size()];
    described.push_back({format.type, {}, format.layout});
    for (const Expression size : std::span(input.d, input.nbDims))
      described.back().dims.push_back(expressions.to_dim(size));
  }
  const ops::Descriptions results = instance.outputs(described);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ops::Dims& dims = results[i].dims;
    require(dims.size() <= nvinfer1::Dims::MAX_DIMS, "output {} has {} dimensions, more than TensorRT allows", i,
            dims.size());
    outputs[i].nbDims = static_cast<int32_t>(dims.size());
    std::ranges::transform(dims, outputs[i].d, [&](const ops::Dim& dim) { return expressions.from_dim(dim); });
  }
}

void derive_types(const ops::Definition& definition, std::span<const nvinfer1::DataType> inputs,
                  std::span<nvinfer1::DataType> outputs) {
  check_counts(definition, inputs.size(), outputs.size());
  std::vector<ops::Format> formats;
  for (const nvinfer1::DataType given : inputs) {
    const std::optional<ops::Type> type = type_of(given);
    require(type.has_value(), "input {} has DataType {}, which is not supported", formats.size(),
            static_cast<int>(given));
    formats.push_back({*type});
  }
  for (const ops::Combination& combination : definition.combinations) {
    const auto first = std::span(combination).first(formats.size());
    if (!std::ranges::equal(first, formats, {}, &ops::Format::type, &ops::Format::type)) continue;
    formats.assign_range(first);
    break;
  }
  std::ranges::transform(ops::output_formats(definition, formats), outputs.begin(),
                         [](ops::Format format) { return data_type_of(format.type); });
}

}  // namespace ttfuse::tensorrt
