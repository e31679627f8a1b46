"""A frozen layer's bytes: its cores and bias, in an order that never changes, and then one device's packs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ttfuse._composite import refused_rows
from ttfuse._functional import tt_linear
from ttfuse._operators import Spec, decode, has_kernel, ops

_ALIGNMENT = 256  # Engine::kResidentAlignment


def _regions(spec: Spec) -> list[tuple[slice, Sequence[int]]]:
    shapes: list[Sequence[int]] = [*spec.core_shapes, *[(spec.out_features,)] * spec.has_bias]
    regions, end = [], 0
    for shape in shapes:
        begin = end + -end % _ALIGNMENT
        end = begin + math.prod(shape) * spec.dtype.itemsize
        regions.append((slice(begin, end), shape))
    return regions


def weights_in(resident: Tensor, spec: Sequence[int]) -> tuple[list[Tensor], Tensor | None]:
    """Views of the cores and the bias."""
    layer = decode(spec)
    views = [resident[region].view(layer.dtype).view(shape) for region, shape in _regions(layer)]
    return (views[:-1], views[-1]) if layer.has_bias else (views, None)


def layout(neighbour: Tensor, spec: Sequence[int]) -> tuple[int, int]:
    """The bytes needed on the device of `neighbour`, and the id of the engine that packs them, or 0 if none does."""
    layer = decode(spec)
    if not has_kernel(neighbour, layer.dtype):
        return _regions(layer)[-1][0].stop, 0
    size, engine_id = ops.resident_layout(neighbour, spec)
    return size, engine_id


@torch.inference_mode(False)  # Autograd cannot save an inference tensor for the gradient of x.
@torch.no_grad()
def pack(cores: Sequence[Tensor], bias: Tensor | None, spec: Sequence[int]) -> tuple[Tensor, int]:
    """The resident bytes, and the id of the engine that packed them."""
    size, engine_id = layout(cores[0], spec)
    resident = torch.zeros(size, dtype=torch.uint8, device=cores[0].device)
    held_cores, held_bias = weights_in(resident, spec)
    for held, given in zip([*held_cores, held_bias], [*cores, bias], strict=True):
        if held is not None and given is not None:
            held.copy_(given)
    if engine_id != 0:
        ops.pack_(resident, spec)
    return resident, engine_id


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, resident, ctx.spec, _, ctx.rank, residual, device_ranks = inputs
    ctx.has_residual = residual is not None
    ctx.save_for_backward(resident, device_ranks)


def _x_gradient(ctx: Any, y_grad: Tensor) -> Tensor:
    resident, device_ranks = ctx.saved_tensors
    cores, _ = weights_in(resident, ctx.spec)
    # W's transpose is the train of the transposed cores.
    transposed = [core.transpose(1, 2) for core in cores]
    if device_ranks is None:
        return tt_linear(y_grad, transposed, None, ctx.rank)
    ranks = decode(ctx.spec).ranks
    x_grad = tt_linear(y_grad, transposed, None, device_ranks, ranks=ranks)
    return x_grad.masked_fill(refused_rows(cores, device_ranks, ranks), 0)  # A row of NaN does not depend on x.


def _backward(ctx: Any, y_grad: Tensor) -> tuple[Tensor | None, ...]:
    x_grad = _x_gradient(ctx, y_grad) if ctx.needs_input_grad[0] else None
    return x_grad, None, None, None, None, y_grad if ctx.has_residual else None, None


torch.library.register_autograd("ttfuse::frozen_linear_with_grad", _backward, setup_context=_save_for_backward)
