#include "ttfuse/tensor.hpp"

#include <algorithm>
#include <array>

#include "io/messages.hpp"

namespace ttfuse {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 4> kFloatNames{"F32", "F16", "BF16", "F64"};

/// Their bits can still be counted in an int64_t.
constexpr int64_t kMaxElements = int64_t{1} << 56;

int64_t bits_of(std::string_view dtype, std::string_view name) {
  static const std::map<std::string_view, int64_t> kBits{
      {"BOOL", 8},    {"U8", 8},      {"I8", 8},          {"U16", 16},        {"I16", 16},    {"U32", 32},
      {"I32", 32},    {"U64", 64},    {"I64", 64},        {"F16", 16},        {"BF16", 16},   {"F32", 32},
      {"F64", 64},    {"C64", 64},    {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E4M3", 8}, {"F8_E5M2", 8},
      {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6},     {"F4", 4}};
  const auto found = kBits.find(dtype);
  if (found == kBits.end()) {
    fail(ErrorKind::invalid_argument, "tensor {} has dtype {}, expected one of {}", quote(name), quote(dtype),
         quote_names(kBits));
  }
  return found->second;
}

}  // namespace

std::string tensor_dtype(DType dtype) { return std::string(kFloatNames.at(static_cast<size_t>(dtype))); }

Tensor Tensor::owning(std::string dtype, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {std::move(dtype), std::move(shape), *owner, owner};
}

std::optional<DType> Tensor::float_dtype() const {
  const auto* found = std::ranges::find(kFloatNames, dtype);
  if (found == kFloatNames.end()) return {};
  return static_cast<DType>(found - kFloatNames.begin());
}

size_t Tensor::expected_bytes(std::string_view name) const {
  const std::string label = quote(name);
  require(shape.size() <= kMaxDimensions, "tensor {} has {} dimensions, but the limit is {}", label, shape.size(),
          kMaxDimensions);
  // Zeros are left out, so that no product of some of the sizes can overflow either.
  int64_t elements = 1;
  for (const int64_t size : shape) {
    require(size >= 0, "tensor {} has shape {}, expected no negative size", label, shape);
    require(size <= kMaxElements / elements, "tensor {} has shape {}, but the limit is {} elements", label, shape,
            kMaxElements);
    elements *= std::max<int64_t>(size, 1);
  }
  const int64_t bits = bits_of(dtype, name) * (std::ranges::contains(shape, 0) ? 0 : elements);
  require(bits % 8 == 0, "tensor {} of {} with shape {} has {} bits, expected whole bytes", label, dtype, shape, bits);
  return bits / 8;
}

}  // namespace ttfuse
