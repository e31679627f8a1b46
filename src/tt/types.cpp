#include "ttfuse/types.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tt/element.hpp"

namespace ttfuse {

std::string_view to_string(DType dtype) {
  constexpr std::array<std::string_view, 4> kNames{"float32", "float16", "bfloat16", "float64"};
  return kNames.at(static_cast<size_t>(dtype));
}

std::string to_string(Device device) { return device.is_cuda() ? "cuda:" + std::to_string(device.index) : "cpu"; }

void convert(const void* from, DType from_dtype, void* to, DType to_dtype, int64_t count) {
  if (from_dtype == to_dtype) {
    std::copy_n(static_cast<const std::byte*>(from), count * size_of(from_dtype), static_cast<std::byte*>(to));
    return;
  }
  with_element_type(from_dtype, [&]<class From>(From value) {
    with_element_type(to_dtype, [&]<class To>(To converted) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&value, static_cast<const std::byte*>(from) + i * sizeof(From), sizeof(From));
        converted = hwy::ConvertScalarTo<To>(hwy::ConvertScalarTo<double>(value));
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof(To), &converted, sizeof(To));
      }
    });
  });
}

}  // namespace ttfuse
