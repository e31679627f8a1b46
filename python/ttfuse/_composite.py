"""The layer in PyTorch's own operators: differentiable, and good for any dtype and device."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional


def slice_cores(cores: Iterable[Tensor], rank: int | None) -> list[Tensor]:
    """Views of the cores in which every bond keeps its first `rank` indices. None keeps them all."""
    if rank is not None and rank < 1:
        raise RuntimeError(f"the active rank is {rank}, expected at least 1")
    return [core[:rank, :, :, :rank] for core in cores]


def _merge(cores: Sequence[Tensor]) -> Tensor:
    if len(cores) == 1:
        return cores[0]
    half = len(cores) // 2
    return torch.einsum("aoir,rpjs->aopijs", _merge(cores[:half]), _merge(cores[half:])).flatten(3, 4).flatten(1, 2)


def declared_slice(cores: Sequence[Tensor], rank: int | None, ranks: Sequence[int]) -> list[Tensor]:
    """The cores at an active rank, which must be among `ranks` if there are any."""
    sliced = slice_cores(cores, rank)
    if ranks:
        full, active = (max([core.shape[0] for core in train]) for train in (cores, sliced))
        if not any([min(declared, full) == active for declared in ranks]):  # noqa: C419 - torch.compile needs a list
            raise RuntimeError(f"the active rank is {active}, expected one of the layer's declared ranks {list(ranks)}")
    return sliced


def dense_weight(cores: Sequence[Tensor], rank: int | None, ranks: Sequence[int]) -> Tensor:
    sliced = declared_slice(cores, rank, ranks)
    # Partial products can leave float16's range even where W does not.
    wide = torch.promote_types(cores[0].dtype, torch.float32)
    return _merge([core.to(wide, copy=len(cores) == 1) for core in sliced])[0, :, :, 0].to(cores[0].dtype)


def epilogue(y: Tensor, activation: str | None, residual: Tensor | None) -> Tensor:
    if residual is not None:
        y = y + residual
    return y if activation is None else getattr(functional, activation)(y)
