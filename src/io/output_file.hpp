#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "io/descriptor.hpp"

namespace ttfuse {

/// A hidden name that no other draft has.
std::string new_draft_name();

/// A file that takes its place on commit(). Until then an older one stays as it was, and nothing else is left behind.
class OutputFile {
 public:
  /// Throws if `path` is read-only, or is one of `inputs`, under any name.
  OutputFile(std::filesystem::path path, std::span<const std::filesystem::path> inputs);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;  ///< Past any symbolic link, so that the link stays.
  std::filesystem::path draft_;
  bool draft_has_name_ = false;
  Descriptor file_;
};

}  // namespace ttfuse
