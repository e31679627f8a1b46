"""Ties the fused backward pass to autograd."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ttfuse._composite import linear
from ttfuse._operators import ops, unwrapped_linear

_linear_backward = ops.linear_backward.default
_requires_grad = attrgetter("requires_grad")


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    # torch.jit.trace keeps one graph for calls with gradients and without.
    return torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call, no-any-return]


def is_transformed() -> bool:
    """Under forward-mode AD or torch.func, where a custom operator would drop tangents or have no batching rule."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def trains_fused(cores: Sequence[Tensor]) -> bool:
    """One core is a dense layer already."""
    return len(cores) > 1


def _may_read_ranks(y_grad: Tensor) -> bool:
    """Not from a GPU while the step is traced or captured."""
    if not y_grad.is_cuda:
        return True
    if type(y_grad) is not Tensor or torch.cuda.is_current_stream_capturing():
        return False
    # This may be the warm-up of a capture, in which the composite could not make its cuBLAS handle.
    torch.cuda.current_blas_handle()
    return True


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, cores, bias, ctx.ranks, ctx.rank, residual, device_ranks = inputs
    ctx.x_shape = x.shape
    ctx.of_x = x.requires_grad
    ctx.of_bias = bias is not None and bias.requires_grad
    ctx.of_residual = residual is not None and residual.requires_grad
    ctx.save_for_backward(x if any(map(_requires_grad, cores)) else None, device_ranks, *cores)


def _composite_gradients(
    ctx: Any, y_grad: Tensor, x: Tensor | None, device_ranks: Tensor | None, cores: list[Tensor]
) -> list[Tensor]:
    """What linear_backward returns, in operators that can be differentiated again."""
    rank = ctx.rank if device_ranks is None else device_ranks
    _, pull_back, *_ = torch.func.vjp(
        lambda x, cores, bias: linear(x, cores, bias, rank, ctx.ranks),
        cores[0].new_zeros(ctx.x_shape) if x is None else x,
        cores,
        cores[0].new_zeros(y_grad.shape[-1]),
    )
    x_grad, core_grads, bias_grad = pull_back(y_grad)
    return [x_grad] * ctx.of_x + core_grads * (x is not None) + [bias_grad] * ctx.of_bias  # type: ignore[no-any-return]


def _backward(ctx: Any, y_grad: Tensor) -> tuple[Any, ...]:
    x, device_ranks, *cores = ctx.saved_tensors
    is_batched = is_transformed() or torch._C._functorch.is_legacy_batchedtensor(y_grad)
    hides_ranks = device_ranks is not None and not _may_read_ranks(y_grad)
    if torch.is_grad_enabled() or is_batched or hides_ranks or not trains_fused(cores):
        gradients = _composite_gradients(ctx, y_grad, x, device_ranks, cores)
    else:
        gradients = _linear_backward(y_grad, x, cores, ctx.ranks, ctx.rank, device_ranks, ctx.of_x, ctx.of_bias)
    x_grad = gradients.pop(0) if ctx.of_x else None
    bias_grad = gradients.pop() if ctx.of_bias else None
    no_ranks_grad: list[Tensor] | None = None if ctx.ranks else []  # Autograd takes an empty list for one of tensors.
    residual_grad = y_grad if ctx.of_residual else None
    return x_grad, gradients or [None] * len(cores), bias_grad, no_ranks_grad, None, residual_grad, None


class _EagerLinear(torch.autograd.Function):
    """Takes the cores one by one: a registered gradient spends 30 microseconds a call on unpacking their list."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        x, bias, ranks, rank, residual, device_ranks, *cores = inputs
        y = unwrapped_linear(x, cores, bias, ranks, rank, 0, residual, device_ranks)
        _save_for_backward(ctx, (x, cores, bias, ranks, rank, residual, device_ranks), y)
        return y

    @staticmethod
    def backward(ctx: Any, *y_grads: Tensor) -> tuple[Any, ...]:
        x_grad, core_grads, bias_grad, _, _, residual_grad, _ = _backward(ctx, *y_grads)
        return x_grad, bias_grad, None, None, residual_grad, None, *core_grads


def linear_with_grad(x: Tensor, cores: list[Tensor], *others: Any) -> Any:
    """The operator of that name, which tracers need, or its quicker twin."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return ops.linear_with_grad(x, cores, *others)
    return _EagerLinear.apply(x, *others, *cores)


def _fake_backward(y_grad: Tensor, x: Tensor | None, cores: list[Tensor], *others: Any) -> list[Tensor]:
    *_, of_x, of_bias = others
    x_shape = (*y_grad.shape[:-1], math.prod(core.shape[2] for core in cores))
    shapes = [x_shape] * of_x + [core.shape for core in cores if x is not None] + [y_grad.shape[-1:]] * of_bias
    return [y_grad.new_empty(shape) for shape in shapes]


torch.library.register_autograd("ttfuse::linear_with_grad", _backward, setup_context=_save_for_backward)
torch.library.register_fake("ttfuse::linear_backward", _fake_backward)
