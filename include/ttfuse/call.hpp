#pragma once

#include "ttfuse/quantized_matrix.hpp"
#include "ttfuse/shape.hpp"
#include "ttfuse/types.hpp"

namespace ttfuse {

/// gelu is the exact form, with erf.
enum class Activation { none, relu, gelu, silu };

/// x as quantize_matrix writes it, in any format, with a row for each token.
struct QuantizedInput {
  QuantizedMatrix matrix;
  const float* scale = nullptr;  ///< Read on the device.
};

/// One run: y = activation(x W^T + bias + residual). All buffers are on the layer's device and of its type, and need
/// only their type's alignment. y does not overlap x.
struct Call {
  const void* x = nullptr;  ///< tokens x in_features.
  void* y = nullptr;        ///< tokens x out_features, packed.
  int64_t tokens = 0;
  int64_t rank = kFullRank;
  int64_t x_stride = 0;  ///< Elements from one row of x to the next, at least in_features. 0 means packed.
  Activation activation = Activation::none;
  const void* residual = nullptr;  ///< Shaped like y, and may be y itself.
  void* workspace = nullptr;       ///< Aligned to kWorkspaceAlignment, and used by one call at a time.
  size_t workspace_bytes = 0;
  Stream stream = nullptr;
  int threads = 0;  ///< CPU threads. 0 takes OpenMP's setting.
  /// Unless this is host, `device_ranks` replaces `rank`. A token whose rank there is not allowed gets a row of NaN.
  RankSource rank_source = RankSource::host;
  const int32_t* device_ranks = nullptr;
  /// In place of `x`. A plan that computes in its format reads the codes, and any other decodes them into workspace.
  const QuantizedInput* quantized_x = nullptr;
};

inline constexpr size_t kWorkspaceAlignment = 64;
inline constexpr size_t kAnyWorkspace = std::numeric_limits<size_t>::max();

}  // namespace ttfuse
