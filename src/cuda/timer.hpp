// Device time by graph replay, on the current device.
#pragma once

#include <functional>

#include "ttfuse/types.hpp"

namespace ttfuse::cuda {

/// Median microseconds a call, repeated over the same buffers.
double time_warm_us(const std::function<void(Stream)>& call);

/// Times calls as they run inside a model: L2 starts empty, and each follows a small kernel that writes its input.
class ColdTimer {
 public:
  /// The first bytes of `input` are read and written back before each call.
  explicit ColdTimer(void* input);
  ~ColdTimer();
  ColdTimer(const ColdTimer&) = delete;
  ColdTimer& operator=(const ColdTimer&) = delete;

  /// What call(i, stream) adds on average, for i below `calls`. Each i should have weights of its own.
  double us(int calls, const std::function<void(int, Stream)>& call);

 private:
  double with_input_writes(int calls, const std::function<void(int, Stream)>& call) const;

  void* input_;
  void* filler_ = nullptr;
  size_t filler_bytes_ = 0;
  int baseline_calls_ = 0;
  double baseline_us_ = 0;
};

}  // namespace ttfuse::cuda
