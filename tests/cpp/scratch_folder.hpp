#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace ttfuse {

/// A fixture with an empty folder of its own.
class ScratchFolder : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "ttfuse é XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
    path = folder / "file.safetensors";
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  [[nodiscard]] auto file_count() const { return std::distance(std::filesystem::directory_iterator(folder), {}); }

  std::filesystem::path folder, path;
};

}  // namespace ttfuse
