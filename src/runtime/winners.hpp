#pragma once

#include <atomic>
#include <mutex>

#include "runtime/tuning_file.hpp"

namespace ttfuse {

/// The tuned choices of this process, which all its engines share. Safe from many threads.
class Winners {
 public:
  /// The first call reads the tuning cache.
  static Winners& of_process();

  /// Does not allocate.
  [[nodiscard]] std::optional<Choice> find(std::string_view key) const;
  void set(std::string_view key, const Choice& choice);
  /// Changes whenever a choice does, so that engines can tell that their cached plans are out of date.
  [[nodiscard]] uint64_t generation() const { return generation_.load(); }
  void save();

 private:
  Winners();

  mutable std::mutex mutex_;
  /// Held instead of `mutex_` while the file is written, so that no run waits for the disk.
  std::mutex unsaved_mutex_;
  Choices choices_, unsaved_;
  std::atomic<uint64_t> generation_ = 0;
};

}  // namespace ttfuse
