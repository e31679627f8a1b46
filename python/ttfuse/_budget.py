"""Spreading parameters over layers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Choices(NamedTuple):
    """The sizes that a layer could have, ascending, and the harm that each would do to the model."""

    parameters: Tensor
    harm: Tensor


def spread(layers: Sequence[Choices], budget: float) -> list[int]:
    """An index into each layer's choices, the first of which must fit.

    At the least total harm, one more parameter is worth the same in every layer. This searches for that price.
    """

    def at(log_price: float) -> list[int]:
        return [int(torch.argmin(harm.double() + 2**log_price * parameters.double())) for parameters, harm in layers]

    def total(indices: Sequence[int]) -> int:
        return sum(int(layer.parameters[index]) for layer, index in zip(layers, indices, strict=True))

    cheap, dear = -200.0, 200.0
    for _ in range(50):
        middle = (cheap + dear) / 2
        cheap, dear = (middle, dear) if total(at(middle)) > budget else (cheap, middle)
    return at(dear)
