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


def refused_rows(cores: Sequence[Tensor], rank: Tensor, ranks: Sequence[int]) -> Tensor:
    """A mask that broadcasts over x or y, true where a device-side rank is below 1 or not declared."""
    full = max([core.shape[0] for core in cores])
    active = rank.clamp(max=full)
    # One comparison for each, because a tensor of the declared ranks would be a copy from the host.
    refused = torch.stack([active != min(declared, full) for declared in ranks]).all(0) if ranks else active < 1
    return refused.reshape(()) if rank.numel() == 1 else refused[..., None]


def _is_cut(bond: int, rank: Tensor) -> Tensor:
    return torch.arange(bond, device=rank.device) >= rank.reshape(-1, 1)


def _per_token_product(x: Tensor, cores: Sequence[Tensor], rank: Tensor) -> Tensor:
    """Tokens share no W, so each goes through the cores in turn."""
    wide = torch.promote_types(x.dtype, torch.float32)
    state = x.reshape(-1, 1, 1, x.shape[-1]).to(wide)  # tokens, outputs so far, bond, inputs left
    for core in cores:
        state = state.unflatten(3, (core.shape[2], state.shape[3] // core.shape[2]))
        state = torch.einsum("narij,rois->naosj", state, core.to(wide)).flatten(1, 2)
        state = state.masked_fill(_is_cut(core.shape[3], rank)[:, None, :, None], 0)
    return state.reshape(*x.shape[:-1], state.shape[1]).to(x.dtype)


def linear(
    x: Tensor, cores: Sequence[Tensor], bias: Tensor | None, rank: int | Tensor | None, ranks: Sequence[int]
) -> Tensor:
    if not isinstance(rank, Tensor):
        return functional.linear(x, dense_weight(cores, rank, ranks), bias)
    # Masks stand in for slices, whose sizes the host would have to read.
    if rank.numel() == 1:
        masked = [core.masked_fill(_is_cut(core.shape[3], rank), 0) for core in cores]
        y = linear(x, masked, bias, None, ())
    else:
        y = _per_token_product(x, cores, rank)
        y = y if bias is None else y + bias
    return y.masked_fill(refused_rows(cores, rank, ranks), torch.nan)


def epilogue(y: Tensor, activation: str | None, residual: Tensor | None) -> Tensor:
    if residual is not None:
        y = y + residual
    return y if activation is None else getattr(functional, activation)(y)
