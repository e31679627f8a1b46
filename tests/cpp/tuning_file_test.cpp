#include "runtime/tuning_file.hpp"

#include <fmt/format.h>

#include <fstream>
#include <thread>

#include "expect_error.hpp"
#include "scratch_folder.hpp"

namespace ttfuse {
namespace {

namespace fs = std::filesystem;

using TuningFile = ScratchFolder;

const Choices kFirst{{"first", {1, 2, 3}}};
const Choices kSecond{{"second", {4}}};

TEST_F(TuningFile, MergesAndTheNewerWins) {
  path = folder / "new/folders/cache";
  EXPECT_EQ(read_tuning_file(path), Choices{});
  merge_into_tuning_file(path, {{"first", {1, 2, 3}}, {"second", {9}}});
  merge_into_tuning_file(path, kSecond);
  EXPECT_EQ(read_tuning_file(path), (Choices{*kFirst.begin(), *kSecond.begin()}));
}

/// Each opens the lock for itself, as a process does.
TEST_F(TuningFile, WritersAtOnceLoseNothing) {
  {
    std::array<std::jthread, 4> writers;
    for (size_t writer = 0; writer < writers.size(); ++writer) {
      writers.at(writer) = std::jthread([this, writer] {
        for (int i = 0; i < 25; ++i) merge_into_tuning_file(path, {{fmt::format("{} {}", writer, i), {}}});
      });
    }
  }
  EXPECT_EQ(read_tuning_file(path).size(), 100);
  EXPECT_EQ(file_count(), 2);
}

TEST_F(TuningFile, DamagedLinesAreSkipped) {
  merge_into_tuning_file(path, kFirst);
  std::ofstream(path, std::ios::app) << "no tab\n\xff\xfe\t?\n\nhuge\t99999999999999999999\ncut short\t1,2";
  EXPECT_EQ(read_tuning_file(path), kFirst);
}

TEST_F(TuningFile, AnotherVersionOrAHugeFileIsReplaced) {
  const std::array<std::function<void()>, 3> damages{[&] { std::fstream(path) << "ttfuse tuning cache, version 0"; },
                                                     [&] { fs::resize_file(path, 0); },
                                                     [&] { fs::resize_file(path, size_t{1} << 30); }};
  for (const auto& damage : damages) {
    merge_into_tuning_file(path, kFirst);
    damage();
    EXPECT_EQ(read_tuning_file(path), Choices{});
    merge_into_tuning_file(path, kSecond);
    EXPECT_EQ(read_tuning_file(path), kSecond);
  }
}

TEST_F(TuningFile, WhatCannotBeWrittenStaysAsItWas) {
  merge_into_tuning_file(path, kFirst);
  fs::permissions(path, fs::perms::owner_read);
  expect_error([&] { merge_into_tuning_file(path, kSecond); }, "it is read-only");
  EXPECT_EQ(read_tuning_file(path), kFirst);
  expect_error([&] { merge_into_tuning_file(folder, kSecond); }, "not a regular file");
  EXPECT_EQ(read_tuning_file(folder), Choices{});
}

}  // namespace
}  // namespace ttfuse
