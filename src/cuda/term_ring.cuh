// The factors of a kron block in shared memory: resident if every term has a stage, and otherwise streamed.
#pragma once

#include "cuda/barrier.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {

/// A position in the ring. Each stage starts with its two barriers, so that one address finds everything.
class RingCursor {
 public:
  __device__ RingCursor(uint32_t begin, uint32_t stage_bytes, int stages)
      : begin_(begin), end_(begin + stages * stage_bytes), stage_bytes_(stage_bytes), stage_(begin) {}

  __device__ static Barrier filled(uint32_t stage) { return {stage}; }
  __device__ static Barrier emptied(uint32_t stage) { return {stage + 8}; }
  __device__ static uint32_t first_factor(uint32_t stage) { return stage + KronSmem::kStageHeaderBytes; }

  __device__ uint32_t stage() const { return stage_; }
  __device__ uint32_t end() const { return end_; }
  __device__ uint32_t parity() const { return parity_; }

  /// A resident ring is filled once, so its parity stays: `lap_parity` is 0 for it, and otherwise 1.
  __device__ void advance(uint32_t lap_parity) {
    stage_ += stage_bytes_;
    if (stage_ != end_) return;
    stage_ = begin_;
    parity_ ^= lap_parity;
  }

  /// Waits for the stage and moves on.
  __device__ uint32_t acquire(uint32_t lap_parity) {
    const uint32_t stage = stage_;
    filled(stage).wait(parity_);
    advance(lap_parity);
    return stage;
  }

 private:
  uint32_t begin_, end_, stage_bytes_, stage_;
  uint32_t parity_ = 0;
};

}  // namespace ttfuse::cuda
