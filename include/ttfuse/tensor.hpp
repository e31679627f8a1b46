#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ttfuse/types.hpp"

namespace ttfuse {

inline constexpr size_t kMaxDimensions = 64;

/// A row-major tensor of any type, as files hold it.
struct Tensor {
  std::string dtype;  ///< As safetensors spells it: "F32", "BF16", "I64", "F8_E4M3" and so on.
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes = {};   ///< Not always aligned.
  std::shared_ptr<const void> owner = {};  ///< Keeps `bytes` alive. Null where they are borrowed.

  static Tensor owning(std::string dtype, std::vector<int64_t> shape, std::vector<std::byte> bytes);

  /// Absent for the types that are only passed through.
  [[nodiscard]] std::optional<DType> float_dtype() const;
  /// The bytes that its dtype and shape take. Throws, naming it `name`, if they cannot be right.
  [[nodiscard]] size_t expected_bytes(std::string_view name) const;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

/// "F32", "F16", "BF16" or "F64".
std::string tensor_dtype(DType dtype);

}  // namespace ttfuse
