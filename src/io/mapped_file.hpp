#pragma once

#include <bit>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace ttfuse {

static_assert(std::endian::native == std::endian::little, "files are little-endian, and are read as they are");

/// A whole file, read-only.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

MappedFile map_file(const std::filesystem::path& path);

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The value at the start of `bytes`, aligned or not.
template <class T>
T read_value(std::span<const std::byte> bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace ttfuse
