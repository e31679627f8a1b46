"""The other ways to run a TT layer in PyTorch. None of them uses ttfuse."""

from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import Tensor

from cases import Cut, Layer
from timing import Form

_CUTS_TRIED = 4
_MOST_EXTRA_WORK = 32  # The wrong order of a low-rank layer would need terabytes.
_MOST_COMPILED_CORES = 5  # Longer trains take minutes to compile.
_MOST_TENSORLY_CORES = 8


def merge(cores: Sequence[Tensor]) -> Tensor:
    if len(cores) == 1:
        return cores[0]
    left, right = merge(cores[: len(cores) // 2]), merge(cores[len(cores) // 2 :])
    return torch.einsum("aoir,rpjs->aopijs", left, right).flatten(3, 4).flatten(1, 2)


def rebuild_gemm(cores: Sequence[Tensor], x: Tensor) -> Tensor:
    return x @ merge(cores)[0, :, :, 0].T


def einsum(cores: Sequence[Tensor], x: Tensor) -> Tensor:
    """Left to right, one einsum a core."""
    state = x.reshape(len(x), 1, 1, -1)
    for core in cores:
        state = torch.einsum("narij,rois->naosj", state.unflatten(3, (core.shape[2], -1)), core).flatten(1, 2)
    return state.reshape(len(x), -1)


def two_gemms(cores: Sequence[Tensor], cut: Cut) -> Form:
    """Halves merged beforehand, then two BLAS calls and no copies."""
    left, right = merge(cores[: cut.cores_on_left])[0], merge(cores[cut.cores_on_left :])[..., 0]
    (out_left, in_left, _), (_, out_right, in_right) = left.shape, right.shape
    if cut.right_first:
        left, right = left.flatten(1).contiguous(), right.flatten(0, 1).contiguous()
    else:
        left, right = left.transpose(1, 2).flatten(0, 1).contiguous(), right.transpose(0, 1).flatten(1).contiguous()

    def right_first(x: Tensor) -> Tensor:
        middle = (x.view(-1, in_right) @ right.T).view(len(x), -1, out_right)
        return torch.bmm(left.expand(len(x), -1, -1), middle).flatten(1)

    def left_first(x: Tensor) -> Tensor:
        middle = x @ left.T if in_right == 1 else torch.bmm(left.expand(len(x), -1, -1), x.view(-1, in_left, in_right))
        return (middle.view(len(x) * out_left, -1) @ right.T).view(len(x), -1)

    return right_first if cut.right_first else left_first


def likely_cuts(layer: Layer) -> list[Cut]:
    cuts = layer.cuts()[:_CUTS_TRIED]
    return [cut for cut in cuts if cut.multiply_adds <= _MOST_EXTRA_WORK * cuts[0].multiply_adds]


def two_einsums(cores: Sequence[Tensor], cut: Cut, x: Tensor) -> Tensor:
    """Copies more than two_gemms, but its backward pass keeps no gradient for each token."""
    left, right = merge(cores[: cut.cores_on_left])[0], merge(cores[cut.cores_on_left :])[..., 0]
    x = x.view(len(x), left.shape[1], -1)
    if cut.right_first:
        return torch.einsum("oir,tirp->top", left, torch.einsum("tij,rpj->tirp", x, right)).flatten(1)
    return torch.einsum("torj,rpj->top", torch.einsum("oir,tij->torj", left, x), right).flatten(1)


def tensorly_torch(layer: Layer, cores: Sequence[Tensor]) -> Form:
    import tltorch  # Takes seconds, which a quick run saves.

    module: Form = tltorch.FactorizedLinear(
        layer.in_modes,
        layer.out_modes,
        bias=False,
        factorization="blocktt",
        rank=[1, *layer.bonds, 1],
        implementation="factorized",
    ).to(cores[0])
    for core, factor in zip(cores, module.weight.factors, strict=True):  # type: ignore[attr-defined]
        factor.copy_(core)
    return module


def tt_peers(layer: Layer, cores: Sequence[Tensor], slow: Collection[str]) -> list[tuple[str, Form]]:
    """Forms that own copies of `cores`: the two that win, and the `slow` ones named.

    A name comes once for each variant, and its fastest counts.
    """
    cores = [core.clone() for core in cores]
    forms: list[tuple[str, Form]] = [("rebuild_gemm", partial(rebuild_gemm, cores))]
    forms += [("two_gemms", two_gemms(cores, cut)) for cut in likely_cuts(layer)]
    if "einsum" in slow:
        forms.append(("einsum", partial(einsum, cores)))
    if "einsum_compiled" in slow and len(cores) <= _MOST_COMPILED_CORES:
        compiled = torch.compile(einsum, dynamic=False)
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 1000
        forms.append(("einsum_compiled", partial(compiled, cores)))
    if "tensorly_torch" in slow and len(cores) <= _MOST_TENSORLY_CORES:
        forms.append(("tensorly_torch", tensorly_torch(layer, cores)))
    return forms


def dense_weights(layer: Layer, device: str, dtype: torch.dtype) -> list[Tensor]:
    """Together more than the last cache holds, as in a model."""
    copies = min(64, max(2, 2**27 // (layer.in_features * layer.out_features)))
    return [torch.randn(layer.out_features, layer.in_features, device=device, dtype=dtype) for _ in range(copies)]


def dense(weight: Tensor) -> Form:
    return lambda x: x @ weight.T


def dense_fp8(weight: Tensor) -> Form:
    narrow, one = weight.to(torch.float8_e4m3fn), torch.ones((), device=weight.device)
    return lambda x: torch._scaled_mm(x, narrow.T, one, one, out_dtype=weight.dtype)
