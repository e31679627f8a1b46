"""Gives tracers the results of a layer's short schemas, from the TT operator's shape function."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ttfuse._kit import Description, traced_outputs
from ttfuse._operators import decode, ops


def _fake(names: list[str], *args: Any) -> Tensor:
    given = dict(zip(names, args, strict=False))
    weights: list[Tensor] = given.get("cores") or [given["resident"]]
    shapes: Sequence[Sequence[Any]] = (
        decode(given["spec"]).core_shapes if "spec" in given else [core.shape for core in weights]
    )
    x, device = given["x"], weights[0].device
    # One meta tensor among real ones also comes here, and must not get an uninitialised result.
    for name, tensor in [*given.items(), *[("a core", core) for core in weights]]:
        if isinstance(tensor, Tensor) and tensor.device != device:
            raise RuntimeError(f"{name} is on {tensor.device}, expected {device}, the device of the layer")
    modes = [Description(x.dtype, [shape[axis] for shape in shapes]) for axis in (2, 1)]
    tensors = [given.get(name) for name in ("x", "device_ranks", "residual")]
    inputs = [None if tensor is None else Description(tensor.dtype, tensor.shape) for tensor in tensors]
    return traced_outputs(ops.linear_outputs.default, [*modes, *inputs], device)[0]


def _fake_of_codes(
    codes: Tensor, block_scales: Tensor | None, scale: Tensor, resident: Tensor, spec: Sequence[int], *rest: Any
) -> Tensor:
    x = ops.dequantize_matrix(codes, block_scales, scale, rest[-1])
    return _fake(["x", "resident", "spec"], x, resident, spec)


torch.library.register_fake("ttfuse::frozen_linear_of_codes", _fake_of_codes)
for _name in ("linear", "linear_with_grad", "frozen_linear", "frozen_linear_with_grad", "frozen_tactic"):
    _arguments = getattr(ops, _name).default._schema.arguments
    torch.library.register_fake(f"ttfuse::{_name}", functools.partial(_fake, [each.name for each in _arguments]))
