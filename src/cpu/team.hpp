#pragma once

#include <omp.h>

#include "cpu/range.hpp"
#include "tt/integer.hpp"

namespace ttfuse::cpu {

/// One thread's place among those that run a job.
struct Team {
  int64_t member, size;

  /// This member's part of `total`, in whole `unit`s. The first members get the work if there is too little for all.
  [[nodiscard]] Range share(int64_t total, int64_t unit = 1) const {
    const int64_t units = ceil_div(total, unit);
    const auto start = [&](int64_t of) {
      return std::min(total, (units / size * of + std::min(of, units % size)) * unit);
    };
    return {start(member), start(member + 1)};
  }

  void barrier() const {
    // Alone, this may be inside a region of the caller's, whose barrier it must not join.
    if (size == 1) return;
#pragma omp barrier
  }
};

/// Calls `work(team)` on `threads` threads (0 for OpenMP's setting), or on this one alone if `one_thread_us` would
/// not repay waking them. It never takes only some: libgomp ends the threads left out, and must start them again.
template <class Work>
void with_team(int threads, double one_thread_us, const Work& work) {
  constexpr double kLeastParallelUs = 8;
  if (threads <= 0) threads = omp_get_max_threads();
  if (threads == 1 || one_thread_us < kLeastParallelUs || omp_in_parallel() != 0) {
    work(Team{0, 1});
    return;
  }
#pragma omp parallel num_threads(threads)
  work(Team{omp_get_thread_num(), omp_get_num_threads()});
}

}  // namespace ttfuse::cpu
