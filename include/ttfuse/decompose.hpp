// From a dense matrix to cores, and from cores to smaller ones. docs/compress.md describes the methods.
#pragma once

#include "ttfuse/layer_file.hpp"

namespace ttfuse {

inline constexpr double kDefaultMaxError = 0.05;

/// Each limit that is given holds. With none, max_error is kDefaultMaxError.
struct Limits {
  std::optional<double> max_error = {};  ///< Relative, in the Frobenius norm.
  std::optional<int64_t> max_rank = {};
  std::optional<double> max_size = {};  ///< A share of the dense parameters. At 1, the cores must be fewer than those.
};

struct DecomposeOptions {
  Limits limits = {};
  /// Searched for if both are empty. One side's are completed as by choose_shape.
  std::vector<int64_t> in_modes = {}, out_modes = {};
  /// The search weighs the planner's time for calls of this many tokens on this device.
  int64_t tokens = 1;
  Device device = Device::cpu();
  int threads = 0;  ///< 0 takes OpenMP's setting.
};

/// A borrowed W in host memory, row-major and not necessarily aligned.
struct DenseWeight {
  const void* data;
  DType dtype;
  int64_t out_features, in_features;
  bool transposed = false;  ///< Stored as in_features x out_features, as by GPT-2's Conv1D.
  /// The mean of x x^T over calibration inputs, or empty. With it, errors are those of the outputs and not of W.
  std::span<const float> input_moments = {};
  /// Called once `data` has been copied, long before the result is ready, so that its memory can go.
  std::function<void()> release = {};
};

struct Decomposition {
  /// Of the weight's type. Leading slices are the best ones, and every core has the same norm.
  OwnedWeights cores;
  double error;  ///< Measured on the cores as they are stored.
  /// The error to expect at each active rank, from 1 on.
  std::vector<double> slice_errors;
};

/// With the default in place, if there is no limit.
Limits completed(Limits limits);

/// Throws unless each option is in its range.
void check_options(const DecomposeOptions& options);

/// Absent if no train is within the limits. A search looks only at trains that are smaller than dense, unless a rank
/// is the only limit. Throws if a value is not finite.
std::optional<Decomposition> decompose(const DenseWeight& weight, const DecomposeOptions& options = {});

/// TT rounding of host cores, without their bias or declared ranks. With no limit it only regauges: W stays the same
/// and every slice changes, which undoes nested training. Absent if the limits cannot all hold.
std::optional<Decomposition> round_cores(const Weights& weights, const Limits& limits = {});

}  // namespace ttfuse
