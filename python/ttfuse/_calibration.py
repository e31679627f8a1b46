"""What calibration batches show about a model's dense layers. The model is only watched, through hooks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from ttfuse._decompose import moments_of
from ttfuse._teacher import Batch, call, evaluating, outputs_of


@torch.no_grad()
def input_moments(model: nn.Module, layers: Sequence[nn.Module], batches: Sequence[Batch]) -> dict[nn.Module, Tensor]:
    """The sum of x x^T for each layer that the batches reach, on the CPU."""
    moments: dict[nn.Module, Tensor] = {}

    def add(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        moments[layer] = moments_of(inputs[0]).cpu().add_(moments.get(layer, 0))

    with ExitStack() as hooks, evaluating(model):
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(add))
        for batch in batches:
            call(model, batch)
    return moments


@torch.no_grad()
def divergences(model: nn.Module, stand_ins: Mapping[nn.Module, nn.Module], batch: Batch) -> list[float]:
    """How far the model's outputs move when each layer alone is replaced."""
    moved = []
    with evaluating(model):
        target = outputs_of(model, batch)
        for layer in stand_ins:
            with layer.register_forward_hook(lambda dense, inputs, _: stand_ins[dense](inputs[0])):
                moved.append(outputs_of(model, batch).divergence_from(target).item())
    return moved
