"""Dense weights to cores, and cores to smaller ones. This only passes them on: src/compress does the work."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ttfuse._operators import ops


class Limits(NamedTuple):
    max_error: float | None = None
    max_rank: int | None = None
    max_size: float | None = None

    def __str__(self) -> str:
        given = [f"{name}={value}" for name, value in self._asdict().items() if value is not None]
        return ", ".join(given) or "the default max_error"


class Decomposition(NamedTuple):
    cores: list[Tensor]
    """There are none if the limits cannot hold."""
    error: float = 0
    slice_errors: Sequence[float] = ()
    """The error to expect at each active rank, from 1 on."""
    reason: str = ""


def _on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().contiguous()


def _result(cores: list[Tensor], reply: str, device: torch.device) -> Decomposition:
    return Decomposition([core.to(device) for core in cores], **json.loads(reply))


def moments_of(inputs: Tensor) -> Tensor:
    """The sum of x x^T over the rows of `inputs`."""
    rows = inputs.detach().reshape(-1, inputs.shape[-1]).float()
    with torch.autocast(rows.device.type, enabled=False):  # Rounded sums would have negative eigenvalues.
        return rows.T @ rows


def decompose(
    weight: Tensor,
    limits: Limits,
    moments: Tensor | None = None,
    in_modes: Sequence[int] | None = None,
    out_modes: Sequence[int] | None = None,
    *,
    tokens: int = 1,
    must_shrink: bool = False,
) -> Decomposition:
    request = limits._asdict() | {
        "in_modes": list(in_modes or ()),
        "out_modes": list(out_modes or ()),
        "tokens": tokens,
        "gpu": weight.device.index if weight.is_cuda else None,
        "must_shrink": must_shrink,
    }
    moments = None if moments is None else _on_host(moments.float())
    cores, reply = ops.decompose_weight(_on_host(weight), moments, json.dumps(request, allow_nan=False))
    return _result(cores, reply, weight.device)


def round_cores(cores: Sequence[Tensor], limits: Limits) -> Decomposition:
    rounded, reply = ops.round_train([_on_host(core) for core in cores], json.dumps(limits._asdict(), allow_nan=False))
    return _result(rounded, reply, cores[0].device)
