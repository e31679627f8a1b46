#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "ttfuse/plan.hpp"

namespace ttfuse {

/// The latest plans of one engine. Its size is fixed, so that a run never allocates.
class PlanCache {
 public:
  struct Key {
    int64_t tokens, rank;
    RankSource rank_source;
    size_t max_workspace_bytes;
    int64_t tactic;
    uint64_t tuning_generation;
    bool operator==(const Key&) const = default;
  };

  template <class Make>
  Plan get(const Key& key, Make make) {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < kSize; ++i) {
      if (keys_[i] == key) return plans_[i];
    }
    const size_t slot = next_++ % kSize;
    plans_[slot] = make();
    keys_[slot] = key;
    return plans_[slot];
  }

 private:
  static constexpr size_t kSize = 64;
  std::mutex mutex_;
  std::array<Key, kSize> keys_{};  // Rank 0 is never asked for, so these start empty.
  std::array<Plan, kSize> plans_{};
  size_t next_ = 0;
};

}  // namespace ttfuse
