#pragma once

#include <memory>
#include <span>

#include "ttfuse/engine.hpp"

namespace ttfuse {

/// The gradients of y = x W^T + bias. All buffers are on the layer's device and of its type. A gradient whose buffer
/// is null is not computed, and the others are overwritten.
struct BackwardCall {
  const void* x = nullptr;       ///< tokens x in_features. Only the cores' gradients read it.
  const void* y_grad = nullptr;  ///< tokens x out_features, packed.
  int64_t tokens = 0;
  int64_t rank = kFullRank;
  int64_t x_stride = 0;    ///< Elements from one row of x to the next, at least in_features. 0 means packed.
  void* x_grad = nullptr;  ///< tokens x in_features, packed.
  /// None, or one for each core: whole and contiguous, with zeros outside the active slice.
  std::span<void* const> core_grads = {};
  void* bias_grad = nullptr;
  void* workspace = nullptr;  ///< Aligned to kWorkspaceAlignment, and used by one call at a time.
  size_t workspace_bytes = 0;
  Stream stream = nullptr;
  int threads = 0;  ///< CPU threads. 0 takes OpenMP's setting.
  /// As in Call, except that the host reads the ranks, so on a GPU it waits for the stream. A token whose rank is not
  /// allowed passes no gradient.
  RankSource rank_source = RankSource::host;
  const int32_t* device_ranks = nullptr;
};

/// Runs the backward pass of the layers of one spec, on borrowed cores. It needs nothing from the forward pass but x,
/// and gives the same bits for the same input, at any number of threads. Every method is safe from many threads.
class Backward {
 public:
  explicit Backward(LayerSpec spec, Device device = Device::cpu());

  /// What `run` needs for this call, whose x and y_grad may need more if they are not aligned to 16 bytes. Of the
  /// buffers, it reads only `device_ranks`.
  [[nodiscard]] size_t workspace_bytes(const Weights& weights, const BackwardCall& call) const;
  void run(const Weights& weights, const BackwardCall& call) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace ttfuse
