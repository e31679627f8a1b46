#pragma once

#include <stdexcept>
#include <string>

namespace ttfuse {

enum class ErrorKind {
  invalid_argument,  ///< A shape, type, rank or buffer that cannot be right.
  file,              ///< A file that cannot be read, written or parsed.
  device,            ///< No such device, or a failed CUDA call.
  out_of_memory,
};

/// Everything that ttfuse throws. The message names the value found and the one expected.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace ttfuse
