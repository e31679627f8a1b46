#include "runtime/winners.hpp"

#include <cstdlib>

#include "ttfuse/tuner.hpp"

namespace ttfuse {
namespace {

std::filesystem::path path_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

std::optional<std::filesystem::path> tuning_cache_path() {
  std::filesystem::path named = path_in_environment("TTFUSE_TUNING_CACHE");
  if (named == "off") return {};
  if (!named.empty()) return named;
  // The XDG specification has a relative path ignored.
  for (const auto& folder : {path_in_environment("XDG_CACHE_HOME"), path_in_environment("HOME") / ".cache"}) {
    if (folder.is_absolute()) return folder / "ttfuse/tuning-v1.txt";
  }
  return {};
}

void save_tuning() { Winners::of_process().save(); }

Winners::Winners() {
  if (const auto path = tuning_cache_path()) choices_ = read_tuning_file(*path);
}

Winners& Winners::of_process() {
  // Never destroyed, so that a layer in static storage can still run.
  static Winners& winners = *new Winners;
  return winners;
}

std::optional<Choice> Winners::find(std::string_view key) const {
  const std::lock_guard lock(mutex_);
  const auto found = choices_.find(key);
  return found == choices_.end() ? std::nullopt : std::optional(found->second);
}

void Winners::set(std::string_view key, const Choice& choice) {
  const std::lock_guard unsaved_lock(unsaved_mutex_);
  const std::lock_guard lock(mutex_);
  choices_[std::string(key)] = unsaved_[std::string(key)] = choice;
  ++generation_;
}

void Winners::save() {
  const std::lock_guard lock(unsaved_mutex_);
  const auto path = tuning_cache_path();
  if (!path || unsaved_.empty()) return;
  merge_into_tuning_file(*path, unsaved_);
  unsaved_.clear();
}

}  // namespace ttfuse
