// Fitting a train to a layer's outputs. With input moments C = L L^T, the outputs' error is that of W L.
#pragma once

#include <span>

#include "compress/tt_svd.hpp"

namespace ttfuse::compress {

/// L. The moments are damped, so that inputs which calibration never saw still count a little.
Matrix input_factor(std::span<const float> moments, int64_t in_features);

/// The best low-rank layer, whose slices are the best at their ranks too. `outputs` is W L.
std::optional<Train> fit_low_rank(const Matrix& weight, const Matrix& outputs, const Goal& goal);

/// Improves any train by alternating least squares. Its bonds stay, and its gauge is canonical.
Train refine(Train train, const Matrix& weight, const Matrix& factor);

}  // namespace ttfuse::compress
