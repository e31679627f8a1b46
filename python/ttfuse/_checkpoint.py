"""Passes a checkpoint to an operator that converts it. adapters/torch/checkpoint.hpp is the other side."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from ttfuse._operators import DTYPES

Checkpoint = str | os.PathLike[str] | Mapping[str, Tensor]
Operator = Callable[[list[Tensor], str], tuple[list[Tensor], str]]

FLOAT_DTYPES = dict(zip(("F32", "F16", "BF16", "F64"), DTYPES, strict=True))


def _read(path: Path) -> tuple[Mapping[str, Tensor], dict[str, str]]:
    if path.suffix != ".safetensors":
        return torch.load(path, map_location="cpu", weights_only=True), {}
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118 - not a dict


def _check_is_state_dict(tensors: object) -> None:
    if not isinstance(tensors, Mapping) or not tensors:
        raise ValueError(f"the checkpoint is empty or a {type(tensors).__name__}, expected a dict of tensors")
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            found = f"the checkpoint's entry {name!r} is of type {type(value).__name__}"
            raise ValueError(f"{found}, expected only tensors: load it yourself and pass the state dict inside it")


def convert(
    operator: Operator, checkpoint: Checkpoint, dtypes: Mapping[str, torch.dtype], **request: object
) -> tuple[dict[str, Tensor], Any]:
    """The converted state dict, and the operator's reply. Unchanged tensors are the checkpoint's own.

    `dtypes` are those that the operator knows, by their names in a file.
    """
    path = "" if isinstance(checkpoint, Mapping) else os.fspath(checkpoint)
    tensors, metadata = (checkpoint, {}) if isinstance(checkpoint, Mapping) else _read(Path(path))
    _check_is_state_dict(tensors)
    file_dtypes = {dtype: name for name, dtype in dtypes.items()}
    entries = [(name, file_dtypes.get(tensor.dtype, str(tensor.dtype))) for name, tensor in tensors.items()]
    packed = [tensor.detach().cpu().contiguous() for tensor in tensors.values()]
    request = {"path": path, "metadata": metadata, "tensors": entries} | request
    converted, reply_text = operator(packed, json.dumps(request))
    reply = json.loads(reply_text)
    state_dict = {name: tensors[name] for name in reply["unchanged"]}
    for (name, dtype, shape), data in zip(reply["converted"], converted, strict=True):
        state_dict[name] = data.view(dtypes[dtype]).view(shape)
    return state_dict, reply
