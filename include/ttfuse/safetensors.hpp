#pragma once

#include <filesystem>

#include "ttfuse/tensor.hpp"

namespace ttfuse {

inline constexpr size_t kMaxHeaderBytes = 100'000'000;
/// On the tensors of one file, and on its metadata.
inline constexpr size_t kMaxHeaderEntries = 1'000'000;

using Metadata = std::map<std::string, std::string, std::less<>>;

struct TensorFile {
  std::filesystem::path path;
  Tensors tensors;
  Metadata metadata;

  /// Throws, listing the tensors, if there is none of that name.
  [[nodiscard]] const Tensor& at(std::string_view name) const;
};

/// Checks the header and maps the data, which is read only when it is used.
TensorFile read_safetensors(const std::filesystem::path& path);

/// The file appears whole or not at all, and a failure leaves an older one as it was.
/// Throws if `path` is one of `inputs`, under any name.
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors, const Metadata& metadata = {},
                       std::span<const std::filesystem::path> inputs = {});

}  // namespace ttfuse
