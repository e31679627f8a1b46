"""Training that keeps the lower ranks usable."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from ttfuse._layer import TTLinear
from ttfuse._module import checked_ranks


def nested_backward(
    model: nn.Module,
    compute_loss: Callable[[], Tensor],
    ranks: Iterable[int] | None = None,
    generator: torch.Generator | None = None,
) -> dict[int, Tensor]:
    """Adds the gradients of the mean of two losses: at the full rank, and at one drawn from `ranks` (default: all).

    Declares those ranks on the TT layers that are being trained. Returns each loss by its rank, the full one first.
    """
    layers = [module for module in model.modules() if isinstance(module, TTLinear)]
    full_ranks = {layer: max(layer.bonds, default=1) for layer in layers if layer.cores[0].requires_grad}
    if not full_ranks:
        raise ValueError("the model has no TTLinear whose cores need gradients")
    full = max(full_ranks.values())
    lower = [rank for rank in checked_ranks(range(1, full) if ranks is None else ranks) if rank < full]
    if not lower:
        raise ValueError(f"there is no rank to draw, expected one below the full rank, {full}")
    for layer, own_full in full_ranks.items():
        layer.ranks = [min(rank, own_full) for rank in (*lower, full)]

    defaults = {layer: layer.default_rank for layer in full_ranks}
    losses = {}
    try:
        for rank in (full, lower[torch.randint(len(lower), (), generator=generator, device="cpu")]):
            for layer in defaults:
                layer.default_rank = rank
            loss = compute_loss()
            (loss / 2).backward()  # While the rank is set, because activation checkpointing calls the layers again.
            losses[rank] = loss.detach()
    finally:
        for layer, default in defaults.items():
            layer.default_rank = default
    return losses
