// Which tokens the warpgroups of a kron block take, pass by pass. The groups of a pass share one stream of terms.
#pragma once

#include "cuda/ranks.cuh"
#include "cuda/shared_memory.cuh"

namespace ttfuse::cuda {

struct Pass {
  bool exists;
  uint32_t token;  ///< This group's first, or past the last token if it has none in this pass.
  int rank;        ///< For the source of ranks to resolve.
};

/// A block's tokens come in runs of a tile's tokens, `stride` apart, so that a last, partial pass is spread over all
/// the blocks.
struct BlockTokens {
  uint32_t first, stride, end;
  int groups;
};

template <class Ranks>
class Passes;

template <>
class Passes<HostRank> {
 public:
  __device__ Passes(const HostRank&, BlockTokens tokens, int group) : tokens_(tokens), own_(group * tokens.stride) {}

  __device__ Pass next() {
    const uint32_t first = tokens_.first;
    tokens_.first += tokens_.groups * tokens_.stride;
    return {first < tokens_.end, first + own_, 0};
  }

 private:
  BlockTokens tokens_;
  uint32_t own_;
};

/// Each lane watches one of the block's next 32 runs, and a pass takes runs of equal rank. Every warp works this out
/// for itself, so there is no sorting, no shared memory and no barrier.
template <>
class Passes<DeviceRanks> {
 public:
  __device__ Passes(const DeviceRanks& ranks, BlockTokens tokens, int group)
      : ranks_(ranks), tokens_(tokens), group_(group) {
    watch();
  }

  __device__ Pass next() {
    if (waiting_ == 0) {
      if (tokens_.first + 32 * tokens_.stride >= tokens_.end) return {false, tokens_.end, 0};
      tokens_.first += 32 * tokens_.stride;
      watch();
    }
    const int rank = __shfl_sync(~0U, own_rank_, __ffs(waiting_) - 1);
    const uint32_t alike = __ballot_sync(~0U, own_rank_ == rank) & waiting_;
    const int place = alike >> lane_index() & 1 ? __popc(alike & ((1U << lane_index()) - 1)) : 32;
    const uint32_t own = __ballot_sync(~0U, place == group_);
    waiting_ &= ~__ballot_sync(~0U, place < tokens_.groups);
    return {true, own == 0 ? tokens_.end : tokens_.first + (__ffs(own) - 1) * tokens_.stride, rank};
  }

 private:
  __device__ void watch() {
    const uint32_t token = tokens_.first + lane_index() * tokens_.stride;
    own_rank_ = token < tokens_.end ? ranks_.read(token) : 0;
    waiting_ = __ballot_sync(~0U, token < tokens_.end);
  }

  const DeviceRanks& ranks_;
  BlockTokens tokens_;
  int group_, own_rank_;
  uint32_t waiting_;
};

}  // namespace ttfuse::cuda
