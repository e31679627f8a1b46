#include "kit_tensors.hpp"

#include <utility>

#include "tt/check.hpp"

namespace ttfuse::pytorch {
namespace {

/// In the order of ops::Type.
constexpr std::array kScalarTypes{ScalarType::Float, ScalarType::Half, ScalarType::BFloat16, ScalarType::Double,
                                  ScalarType::Char,  ScalarType::Int,  ScalarType::Long};

Integers strides_of(std::span<const int64_t> shape, ops::Layout layout) {
  Integers strides(shape.size());
  const int64_t channels = layout == ops::Layout::channels_last ? std::ssize(shape) - 3 : -1;
  int64_t next = 1;
  const auto place = [&](int64_t axis) {
    strides[axis] = std::exchange(next, next * std::max<int64_t>(shape[axis], 1));
  };
  if (channels >= 0) place(channels);
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (axis != channels) place(axis);
  }
  return strides;
}

}  // namespace

ops::Type type_of(std::string_view name, const Tensor& tensor) {
  const ScalarType type = tensor.scalar_type();
  const auto* found = std::ranges::find(kScalarTypes, type);
  require(found != kScalarTypes.end(), "{} has dtype {}, which no operator of the kit takes", name,
          torch::headeronly::toString(type));
  return static_cast<ops::Type>(found - kScalarTypes.begin());
}

bool lies_in(ops::Layout layout, const Tensor& tensor) {
  if (layout == ops::Layout::linear) return tensor.is_contiguous();
  const auto shape = shape_of(tensor);
  if (shape.size() < 3) return false;
  const Integers packed_strides = strides_of(shape, layout);
  const auto strides = tensor.strides();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != packed_strides[axis]) return false;
  }
  return true;
}

Tensor allocate(const ops::View& view, const Tensor& neighbour) {
  const ScalarType type = kScalarTypes.at(static_cast<size_t>(view.type));
  if (view.layout == ops::Layout::linear) return allocate(view.shape, type, neighbour);
  return reinterpret(allocate(std::array{view.elements()}, type, neighbour), view.shape, view.layout);
}

Tensor reinterpret(const Tensor& tensor, std::span<const int64_t> shape, ops::Layout layout) {
  AtenTensorHandle handle = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(tensor.get(), std::ssize(shape), shape.data(),
                                                        strides_of(shape, layout).data(), 0, &handle));
  return Tensor(handle);
}

}  // namespace ttfuse::pytorch
