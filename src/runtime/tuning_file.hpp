// The tuning cache on disk: a line with its version, and then a line of a key, a tab and a Choice for each winner.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "runtime/choice.hpp"

namespace ttfuse {

using Choices = std::map<std::string, Choice, std::less<>>;

/// Skips a damaged line. A file that is missing, unreadable, huge or of another version has no entries.
Choices read_tuning_file(const std::filesystem::path& path);

/// Adds to what the file holds, whatever other processes are doing to it. Throws if it cannot be written.
void merge_into_tuning_file(const std::filesystem::path& path, Choices choices);

}  // namespace ttfuse
