// What the rows of sources.cpp are made of.
#pragma once

#include "io/import/draft.hpp"

namespace ttfuse::importing {

// Cores that are matrices of modes: matrix_steps.cpp.

/// From (rank, in, out, rank).
void swap_modes(Draft& layer);
/// From (rank x out, rank x in), with the settings in_modes and out_modes.
void unfold_matrices(Draft& layer);
/// If there is one. It may have the shape of the output modes.
void take_bias(Draft& layer);

// Chains of cores (rank, n, rank): chain_steps.cpp.

/// The first half of the cores is the input.
void split_in_half(Draft& layer);
/// Each splits at the setting in_features or out_features, inside a core if need be.
void split_inputs_first(Draft& layer);
void split_outputs_first(Draft& layer);
/// Merges the input cores of a split chain, with core 0 least significant.
void reverse_inputs(Draft& layer);
/// CoMERA's gates, with the settings prune_mask and threshold.
void fold_gates(Draft& layer);
void refuse_gates(Draft& layer);
void scale_by_alpha(Draft& layer);
/// The scale of a low-rank adapter goes into its second layer, lora_B.
void scale_lora_b(Draft& layer);

// Kronecker products: kronecker_steps.cpp.

void take_lycoris_lokr(Draft& layer);
void take_peft_lokr(Draft& layer);

}  // namespace ttfuse::importing
