"""Loads the operators of adapters/torch, and reads their arguments."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

torch.ops.load_library(Path(__file__).with_name("libttfuse_torch.so"))
ops = torch.ops.ttfuse
unwrapped_linear = ops.linear.default._op  # Spares an eager call one Python frame, but Dynamo cannot follow it.

# Each in the order of its C++ enum.
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
ACTIVATIONS = (None, "relu", "gelu", "silu")
COMPUTE_FORMATS = {None: None, "fp8-e4m3": 0, "int8": 2, "nvfp4": 3}
RANK_SOURCES = ("host", "device", "per_token")


def has_kernel(neighbour: Tensor, dtype: torch.dtype) -> bool:
    """For that type, on the device of `neighbour`."""
    return (neighbour.is_cuda or neighbour.is_cpu) and dtype != torch.float64


def compute_number(compute: str | None) -> int | None:
    if compute not in COMPUTE_FORMATS:
        raise ValueError(f"compute is {compute!r}, expected one of {tuple(COMPUTE_FORMATS)}")
    return COMPUTE_FORMATS[compute]


def activation_number(activation: str | None) -> int:
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation is {activation!r}, expected one of {ACTIVATIONS}")
    return ACTIVATIONS.index(activation)


def split_rank(rank: int | Tensor | None) -> tuple[int | None, Tensor | None]:
    """The operators' arguments `rank` and `device_ranks`."""
    return (None, rank) if rank is not None and isinstance(rank, Tensor) else (rank, None)


class Spec(NamedTuple):
    """All that is known of a layer without its values."""

    dtype: torch.dtype
    has_bias: bool
    core_shapes: list[tuple[int, int, int, int]]
    ranks: tuple[int, ...]

    @property
    def out_features(self) -> int:
        return math.prod(shape[1] for shape in self.core_shapes)


def decode(spec: Sequence[int]) -> Spec:
    """Reads the integers that adapters/torch/engines.hpp describes."""
    dtype, flags, count, *rest = spec
    shapes = [(rest[k - 1] if k else 1, rest[k], rest[k + 1], rest[k + 2]) for k in range(0, 3 * count, 3)]
    settings = 3 if flags & 2 else 0
    return Spec(DTYPES[dtype], bool(flags & 1), shapes, tuple(rest[3 * count + settings :]))


torch.library.register_vmap("ttfuse::check_call", lambda *_: (None, None))
