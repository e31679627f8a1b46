#pragma once

#include <set>

#include "io/messages.hpp"
#include "ttfuse/tensor.hpp"

namespace ttfuse {

/// Throws unless a core or a bias may have the tensor's type.
inline DType weight_dtype(const Tensor& tensor, std::string_view key) {
  if (const auto dtype = tensor.float_dtype()) return *dtype;
  fail(ErrorKind::invalid_argument, "tensor {} has dtype {}, expected F64, F32, F16 or BF16", quote(key), tensor.dtype);
}

/// The narrowest type that holds the values of all of `dtypes`.
inline DType common_dtype(const std::set<DType>& dtypes) {
  if (dtypes.size() == 1) return *dtypes.begin();
  return dtypes.contains(DType::f64) ? DType::f64 : DType::f32;
}

}  // namespace ttfuse
