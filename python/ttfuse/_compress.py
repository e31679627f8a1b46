"""Replacing a model's dense layers with TT layers that were made from them."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from ttfuse._budget import Choices, spread
from ttfuse._calibration import divergences, input_moments
from ttfuse._composite import slice_cores
from ttfuse._decompose import Decomposition, Limits, decompose
from ttfuse._dense import bias_of, dense_layers, tied_layers, weight_of
from ttfuse._layer import TTLinear
from ttfuse._names import Patterns, matching, replace_modules
from ttfuse._report import CompressionReport, describe_layer
from ttfuse._teacher import Batch

Results = dict[nn.Module, Decomposition]

# Under a budget, a layer can have up to this many times the mean share, or stay dense.
_HEADROOM = 3


def _choices(dense: nn.Module, fit: Decomposition, sensitivity: float) -> Choices:
    """Each rank, and then the dense layer."""
    ranks = range(1, len(fit.slice_errors) + 1)
    parameters = [sum(core.numel() for core in slice_cores(fit.cores, rank)) for rank in ranks]
    errors = torch.tensor([*fit.slice_errors, 0], dtype=torch.float64)
    return Choices(torch.tensor([*parameters, weight_of(dense).numel()]), sensitivity * errors**2)


def _fit_budget(
    model: nn.Module, moments: Mapping[nn.Module, Tensor], limits: Limits, size: float, batch: Batch, tokens: int
) -> Results:
    """Modes are chosen, and sensitivity is measured, with the same share for every layer."""
    results = {d: decompose(weight_of(d), limits, own, tokens=tokens, must_shrink=True) for d, own in moments.items()}
    even = {dense: TTLinear.from_cores(fit.cores, bias_of(dense)) for dense, fit in results.items() if fit.cores}

    def refit(dense: nn.Module, rank: int | None, share: float) -> Decomposition:
        modes = even[dense].in_modes, even[dense].out_modes
        return decompose(weight_of(dense), Limits(None, rank, min(share, 1)), moments[dense], *modes)

    choices = {}
    for dense, moved in zip(even, divergences(model, even, batch), strict=True):
        # Harm grows with the squared error, so that one measurement gives the whole curve.
        sensitivity = max(moved, 1e-12) / max(results[dense].error ** 2, 1e-12)
        results[dense] = refit(dense, limits.max_rank, _HEADROOM * size)
        choices[dense] = _choices(dense, results[dense], sensitivity)

    budget = size * sum(weight_of(dense).numel() for dense in choices)
    for (dense, (sizes, _)), index in zip(choices.items(), spread(list(choices.values()), budget), strict=True):
        roomy, rank = results[dense], index + 1
        if rank == len(sizes):
            results[dense] = Decomposition([], reason="the model is too sensitive to it")
        elif even[dense].in_modes == (1, even[dense].in_features) and even[dense].out_modes[1] == 1:
            # A slice of plain low rank is the best fit at its rank already.
            results[dense] = Decomposition(slice_cores(roomy.cores, rank), roomy.slice_errors[index])
        else:
            results[dense] = refit(dense, rank, (int(sizes[index]) + 0.5) / int(sizes[-1]))
    return results


def compress_model(
    model: nn.Module,
    patterns: Patterns = "*",
    *,
    max_error: float | None = None,
    max_rank: int | None = None,
    max_size: float | None = None,
    calibration: Iterable[Batch] | None = None,
    tokens: int = 1,
) -> CompressionReport:
    """Replaces the nn.Linear and Conv1D layers that match, where that is within the limits and makes them smaller.

    With no limit, `max_error` is 0.05. With `calibration` batches, layers are fitted to their outputs, and a `max_size`
    with no `max_error` is a budget for all of them together. Layers are chosen and timed for calls of `tokens`.
    """
    chosen = matching(dense_layers(model), patterns, "nn.Linear or Conv1D")
    results = {chosen[name]: Decomposition([], reason="its weight is tied") for name in tied_layers(model, chosen)}
    free = [dense for dense in chosen.values() if dense not in results]
    limits = Limits(max_error, max_rank, max_size)
    moments: dict[nn.Module, Tensor] = {}
    if calibration is not None:
        if not (batches := [calibration] if isinstance(calibration, Tensor | Mapping) else list(calibration)):
            raise ValueError("there is no calibration batch, expected at least one")
        moments = input_moments(model, free, batches)
        unreached = Decomposition([], reason="no calibration batch reached it")
        results |= {dense: unreached for dense in free if dense not in moments}
        if max_size is not None and max_error is None:
            results |= _fit_budget(model, moments, limits, max_size, batches[0], tokens)
    for dense in free:
        if dense not in results:
            results[dense] = decompose(weight_of(dense), limits, moments.get(dense), tokens=tokens, must_shrink=True)

    layers = {dense: TTLinear.from_cores(fit.cores, bias_of(dense)) for dense, fit in results.items() if fit.cores}
    report = CompressionReport(
        [describe_layer(name, dense, layers.get(dense), results[dense], tokens) for name, dense in chosen.items()]
    )
    replace_modules(model, dict(layers.items()))
    return report
