"""ONNX export of a model with TT layers."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ttfuse import _composite
from ttfuse._matmuls import matmuls
from ttfuse._module import TTModule
from ttfuse._operators import activation_number, compute_number
from ttfuse._quantize import quantize
from ttfuse._tt_operator import NAME, SPACE, VERSION, attributes_of, codes_of, weights_of


class _Form:
    """Stands in for one layer's `forward` while the model is traced."""

    def __init__(self, layer: TTModule) -> None:
        self.layer = layer

    def __call__(
        self,
        x: Tensor,
        active_rank: int | Tensor | None = None,
        *,
        activation: str | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        activation_number(activation)
        rank = self.layer.default_rank if active_rank is None else active_rank
        if residual is None:
            return self.trace(x, rank, activation)
        return _composite.epilogue(self.trace(x, rank, None), activation, residual)

    def trace(self, x: Tensor, rank: int | Tensor | None, activation: str | None) -> Tensor:
        raise NotImplementedError


class _Standard(_Form):
    def __init__(self, layer: TTModule) -> None:
        super().__init__(layer)
        # Partial products can leave float16's range even where the result does not.
        cores, bias = layer._weights()
        self.dtype = torch.promote_types(cores[0].dtype, torch.float32)
        self.cores = [core.detach().to(self.dtype, copy=True) for core in cores]
        self.bias = None if bias is None else bias.detach().to(self.dtype, copy=True)

    def trace(self, x: Tensor, rank: int | Tensor | None, activation: str | None) -> Tensor:
        wide = x.to(self.dtype)
        if isinstance(rank, Tensor):
            # A rank for each token even if they are equal, since that form does not build W.
            each = rank.reshape(()).expand(x.shape[:-1]) if rank.numel() == 1 else rank
            y = _composite.linear(wide, self.cores, self.bias, each, self.layer.ranks)
        else:
            y = matmuls(wide, _composite.declared_slice(self.cores, rank, self.layer.ranks))
            y = y if self.bias is None else y + self.bias
        return _composite.epilogue(y, activation, None).to(x.dtype)


class _Plugin(_Form):
    def __init__(self, layer: TTModule, number: int, settings: dict[str, Any], core_format: str | None) -> None:
        super().__init__(layer)
        self.settings = {**settings, "layer": number, "plugin_version": VERSION, "plugin_namespace": SPACE}
        self.weights = dict(zip(("cores", "bias"), weights_of(layer), strict=True))
        if core_format is not None:
            codes, self.settings["quantization"] = codes_of(quantize(layer, core_format).state_dict)
            self.weights |= codes
        self.shapes = [torch.empty(core.shape, device="meta") for core in layer._weights()[0]]

    def trace(self, x: Tensor, rank: int | Tensor | None, activation: str | None) -> Tensor:
        if isinstance(rank, Tensor):
            inputs, attributes = [x, rank], attributes_of(self.layer, None)
        else:
            sliced = _composite.declared_slice(self.shapes, rank, self.layer.ranks)
            inputs, attributes = [x], attributes_of(self.layer, max(core.shape[0] for core in sliced))
        attributes = {name: value for name, value in attributes.items() if value != []}
        attributes |= {**self.settings, "activation": activation or "none"}
        shape = (*x.shape[:-1], self.layer.out_features)
        return torch.onnx.ops.symbolic(f"{SPACE}::{NAME}", inputs, attributes, dtype=x.dtype, shape=shape, version=1)


def _attach_weights(model: Any, forms: Sequence[Any]) -> None:
    """Tracing cannot carry a tensor as an attribute, so each node has carried its layer's number instead."""
    import onnx_ir

    for node in model.graph.all_nodes():
        if (node.domain, node.op_type) == (SPACE, NAME):
            for name, weights in forms[node.attributes.pop("layer").value].weights.items():
                if weights is not None:
                    node.attributes[name] = onnx_ir.AttrTensor(name, onnx_ir.tensor(weights.cpu()))


def export_onnx(
    model: nn.Module,
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    form: Literal["standard", "tensorrt"] = "standard",
    *,
    core_format: str | None = None,
    compute: str | None = None,
    max_workspace_bytes: int = 0,
    max_resident_bytes: int | None = None,
    **options: Any,
) -> None:
    """Saves `model(*args)` as ONNX. `options`, such as `dynamic_shapes`, go to `torch.onnx.export`.

    In the "standard" form each TT layer is a few standard operators, and in the "tensorrt" form one node of the
    plugin, with the two limits. There the cores can be stored in a `core_format`, as `quantize` names them, and
    `compute` is that of `freeze`.
    """
    if form not in ("standard", "tensorrt"):
        raise ValueError(f"form is {form!r}, expected 'standard' or 'tensorrt'")
    for name, format in {"core_format": core_format, "compute": compute}.items():
        if format is not None and form != "tensorrt":
            raise ValueError(f"{name} is {format!r}, expected None unless the form is 'tensorrt'")
    limits = {"max_workspace_bytes": max_workspace_bytes, "max_resident_bytes": max_resident_bytes}
    for name, limit in limits.items():
        if limit is not None and not 0 <= limit < 2**31:  # TensorRT's parser keeps 32 bits of an integer.
            raise ValueError(f"{name} is {limit}, expected 0 to {2**31 - 1}")
    settings: dict[str, Any] = {name: -1 if limit is None else limit for name, limit in limits.items()}
    if compute_number(compute) is not None:
        settings["compute"] = compute

    layers = [module for module in model.modules() if isinstance(module, TTModule)]
    forms = [
        _Standard(layer) if form == "standard" else _Plugin(layer, k, settings, core_format)
        for k, layer in enumerate(layers)
    ]
    with ExitStack() as restore:
        for layer, forward in zip(layers, forms, strict=True):
            if "forward" in vars(layer):
                restore.callback(setattr, layer, "forward", layer.forward)
            else:
                restore.callback(vars(layer).pop, "forward")
            layer.forward = forward.__call__
        program = torch.onnx.export(model, args, dynamo=True, **{"verbose": False, **options})
    assert program is not None
    _attach_weights(program.model, forms)
    program.save(path)
