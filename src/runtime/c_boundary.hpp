// What every function of the C API does on the way in and out.
#pragma once

#include <array>
#include <cstdio>

#include "tt/check.hpp"
#include "ttfuse/quantized_matrix.hpp"
#include "ttfuse/ttfuse.h"

namespace ttfuse::c_api {

// In the order of the values that they are looked up by.
inline constexpr std::array kStatuses{TTFUSE_INVALID_ARGUMENT, TTFUSE_FILE_ERROR, TTFUSE_DEVICE_ERROR,
                                      TTFUSE_OUT_OF_MEMORY};
inline constexpr std::array kDTypes{DType::f32, DType::f16, DType::bf16, DType::f64};
inline constexpr std::array kDeviceKinds{Device::Kind::cpu, Device::Kind::cuda};

/// Of fixed size, so that reporting a failure cannot fail.
inline thread_local std::array<char, 4096> last_error{};

inline ttfuse_status report(ttfuse_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

template <class Action>
ttfuse_status guarded(Action action) noexcept {
  try {
    action();
    return TTFUSE_OK;
  } catch (const Error& error) {
    return report(kStatuses[static_cast<size_t>(error.kind())], error.what());
  } catch (const std::bad_alloc&) {
    return report(TTFUSE_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return report(TTFUSE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(TTFUSE_INTERNAL_ERROR, "an unknown exception");
  }
}

template <class T>
T& checked(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::invalid_argument, "{} is a null pointer", name);
  return *pointer;
}

template <class T, size_t N>
T from_code(const std::array<T, N>& values, int32_t code, std::string_view name, int32_t first = 0) {
  const int32_t last = first + static_cast<int32_t>(N) - 1;
  require(code >= first && code <= last, "{} is {}, expected {} to {}", name, code, first, last);
  return values[code - first];
}

inline DType to_dtype(ttfuse_dtype dtype) { return from_code(kDTypes, dtype, "dtype", TTFUSE_FLOAT32); }

inline Device to_device(ttfuse_device device) {
  return {from_code(kDeviceKinds, device.kind, "the device kind"), device.index};
}

inline Format to_format(ttfuse_format format) { return from_code(kFormats, format, "the format"); }

inline QuantizedMatrix to_matrix(const ttfuse_quantized_matrix& given) {
  return {to_format(given.format), given.rows, given.columns, given.codes, given.block_scales, given.block_scale_bytes};
}

inline int to_threads(int32_t threads) {
  require(threads >= 0, "threads is {}, expected at least 0", threads);
  return threads;
}

}  // namespace ttfuse::c_api
