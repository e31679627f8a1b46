// The factors of a kron block in shared memory: resident if every term has a stage, and otherwise streamed.
#pragma once

#include "cuda/barrier.cuh"
#include "plan/gpu_smem.hpp"

namespace ttfuse::cuda {

/// One block's rows of F and S, for each of its terms.
struct TermSource {
  const char* first;
  const char* second;
  int64_t term_bytes;
  uint32_t first_bytes, second_bytes;
};

/// There is no producer warp, which would cost the others registers: the last warp to leave a stage refills it.
/// `Copy` has kArrivals, start(to, from, bytes, barrier) and announce(bytes, barrier), each called by a whole warp.
template <class Copy>
class TermRing {
 public:
  /// Starts the first copies, for `passes` passes over the terms. The block must synchronise before it uses them.
  __device__ TermRing(uint32_t memory, int stages, int stage_bytes, int second_in_stage, const TermSource& source,
                      int terms, int passes)
      : memory_(memory),
        stages_(min(stages, terms)),
        stage_bytes_(stage_bytes),
        second_in_stage_(second_in_stage),
        source_(source),
        terms_(terms),
        streams_(terms > stages),
        next_term_(stages_),
        refills_left_(int64_t{terms} * passes - stages_) {
#pragma unroll 1
    for (int stage = warp_index(); stage < stages_; stage += blockDim.x / 32) {
      if (lane_index() == 0) {
        filled(stage).init(Copy::kArrivals);
        emptied(stage).init(blockDim.x / 32);
        *leavers(stage) = 0;
        Copy::fence();
      }
      __syncwarp();
      fill(stage, stage);
    }
  }

  /// Waits for the next term and returns the address of its F. Its S is second_in_stage bytes on.
  __device__ uint32_t acquire() {
    filled(acquired_).wait(acquired_parity_);
    const uint32_t address = address_of(acquired_);
    advance(acquired_, acquired_parity_);
    return address;
  }

  /// Gives up the oldest term that this warp holds.
  __device__ void release() {
    if (!streams_ || refills_left_ <= 0) return;
    const unsigned others = blockDim.x / 32 - 1;
    bool is_last = false;
    __syncwarp();
    if (lane_index() == 0) {
      emptied(released_).arrive();
      is_last = atomicInc(leavers(released_), others) == others;
    }
    if (__any_sync(~0U, is_last)) {
      emptied(released_).wait(released_parity_);  // The count only elects; this orders the copy after the reads.
      fill(released_, next_term_);
    }
    advance(released_, released_parity_);
    next_term_ = next_term_ + 1 == terms_ ? 0 : next_term_ + 1;
    --refills_left_;
  }

  /// The bytes that the ring leaves free, at the end of KronSmem's barriers.
  static constexpr int kOwnBarrierBytes = 20 * kMaxStages;

 private:
  __device__ Barrier filled(int stage) const { return {memory_ + 8 * stage}; }
  __device__ Barrier emptied(int stage) const { return {memory_ + 8 * (kMaxStages + stage)}; }
  __device__ unsigned* leavers(int stage) const { return &shared_at<unsigned>(memory_ + 16 * kMaxStages + 4 * stage); }
  __device__ uint32_t address_of(int stage) const { return memory_ + KronSmem::kBarrierBytes + stage * stage_bytes_; }

  __device__ void advance(int& stage, uint32_t& parity) const {
    if (++stage < stages_) return;
    stage = 0;
    parity ^= streams_;
  }

  __device__ void fill(int stage, int term) const {
    const int64_t offset = term * source_.term_bytes;
    Copy::start(address_of(stage), source_.first + offset, source_.first_bytes, filled(stage));
    Copy::start(address_of(stage) + second_in_stage_, source_.second + offset, source_.second_bytes, filled(stage));
    Copy::announce(source_.first_bytes + source_.second_bytes, filled(stage));
  }

  uint32_t memory_;
  int stages_, stage_bytes_, second_in_stage_;
  TermSource source_;
  int terms_;
  bool streams_;
  int next_term_;
  int64_t refills_left_;
  int acquired_ = 0, released_ = 0;
  uint32_t acquired_parity_ = 0, released_parity_ = 0;
};

}  // namespace ttfuse::cuda
