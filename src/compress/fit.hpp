// Fitting a train to a layer's outputs. With input moments C = L L^T, the outputs' error is that of W L.
#pragma once

#include <span>

#include "compress/tt_svd.hpp"

namespace ttfuse::compress {

struct Calibration {
  /// C is damped, so that inputs which calibration never saw still count a little.
  Calibration(std::span<const float> input_moments, const Matrix& weight);

  Matrix moments;  ///< C.
  Matrix factor;   ///< L.
  Matrix outputs;  ///< W L.
};

/// The best low-rank layer, whose slices are the best at their ranks too.
std::optional<Train> fit_low_rank(const Matrix& weight, const Calibration& calibration, const Goal& goal);

/// Improves any train by one sweep of alternating least squares. Its bonds stay, and its gauge is canonical.
Train refine(Train train, const Matrix& weight, const Calibration& calibration);

}  // namespace ttfuse::compress
