"""Chooses between the fused operator and the composite."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

import ttfuse._layer_shapes  # noqa: F401 - it registers the shapes of the operators' results
from ttfuse._composite import epilogue, linear
from ttfuse._gradients import is_transformed, linear_with_grad, needs_gradient, trains_fused
from ttfuse._operators import activation_number, has_kernel, ops, split_rank, unwrapped_linear

_linear = ops.linear.default


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The type in which autocast would run nn.Linear on x, if it is on."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if not x.is_meta and torch.is_autocast_enabled(device) else None


def autocast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype) if tensor.is_floating_point() and tensor.dtype != torch.float64 else tensor


def tt_linear(
    x: Tensor,
    cores: Iterable[Tensor],
    bias: Tensor | None = None,
    active_rank: int | Tensor | None = None,
    *,
    ranks: Sequence[int] = (),
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(x @ W.T + bias + residual)`, where W is the train of `cores` at `active_rank`.

    Each core has the axes (rank_left, out, in, rank_right), and is read afresh on every call. If `ranks` are
    declared, any other active rank is refused. `activation` is "relu", "gelu" or "silu".

    `active_rank` may be an int32 tensor on x's device, with one element or one for each token. The host does not read
    it, so a rank there that would be refused gives a row of NaN.
    """
    cores = list(cores)
    number = 0 if activation is None else activation_number(activation)
    # The first test is several times quicker than asking for x's device.
    if _is_any_autocast_enabled() and (dtype := autocast_dtype(x)) is not None:
        x, cores = autocast(x, dtype), [autocast(core, dtype) for core in cores]
        bias = None if bias is None else autocast(bias, dtype)
        if residual is not None and residual.dtype != x.dtype:  # A float32 residual stream keeps its precision.
            return epilogue(tt_linear(x, cores, bias, active_rank, ranks=ranks), activation, residual)

    rank, device_ranks = (None, None) if active_rank is None else split_rank(active_rank)
    if has_kernel(x, x.dtype) and not is_transformed():
        if not needs_gradient(x, bias, residual, *cores):
            operator = _linear if is_dynamo_compiling() else unwrapped_linear
            y: Tensor = operator(x, cores, bias, ranks, rank, number, residual, device_ranks)
            return y
        if trains_fused(cores):
            return epilogue(linear_with_grad(x, cores, bias, ranks, rank, residual, device_ranks), activation, None)
    if not torch.compiler.is_compiling():
        ops.check_call(x, cores, bias, residual, device_ranks)
    return epilogue(linear(x, cores, bias, active_rank, ranks), activation, residual)
