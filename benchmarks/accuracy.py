"""Every timed result is checked against float64."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from cases import Layer
from peers import two_gemms

_PROMISED_ERROR = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_PEER_ERROR = {torch.float32: 1e-4, torch.float16: 2e-2, torch.bfloat16: 2e-2}

_wrong: list[str] = []


def exact_result(layer: Layer, cores: Sequence[Tensor], x: Tensor) -> Tensor:
    form = two_gemms([core.double() for core in cores], layer.cuts()[0])
    return torch.cat([form(rows.double()) for rows in x.split(256 if x.is_cuda else 16)])


def check(name: str, case: str, y: Tensor, exact: Tensor) -> None:
    """Reports a wrong result and goes on, so that one does not cost the rest of a long run."""
    limit = (_PROMISED_ERROR if name.startswith("ttfuse") else _PEER_ERROR)[y.dtype]
    error = float((y - exact).norm() / exact.norm())
    if not error < limit:
        _wrong.append(f"WRONG: {name} on {case} has relative error {error:.1e}, expected below {limit:.0e}")
        print(_wrong[-1], flush=True)


def exit_if_wrong() -> None:
    if _wrong:
        sys.exit("\n".join(_wrong))
