"""Other libraries' checkpoints. This only reads them: src/io/import converts them."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from ttfuse._names import Patterns, as_patterns
from ttfuse._operators import DTYPES, ops

Value = float | bool | Sequence[int]

_FILE_DTYPES = dict(zip(("F32", "F16", "BF16", "F64"), DTYPES, strict=True))


class ImportedCheckpoint(NamedTuple):
    state_dict: dict[str, Tensor]
    scales: dict[str, float]
    """For each layer, the scale that is already folded into its cores."""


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


def _text(value: Value) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def import_checkpoint(
    checkpoint: str | os.PathLike[str] | Mapping[str, Tensor],
    source: str,
    *,
    skip: Patterns = (),
    **settings: Value | Mapping[str, Value],
) -> ImportedCheckpoint:
    """Converts a state dict, or a .safetensors, .pt or .bin file, as `ttfuse import` does.

    `settings` are its options, such as `in_modes=(4, 6, 5)` for --in-modes. A dict gives values by layer pattern.
    """
    path = "" if isinstance(checkpoint, Mapping) else os.fspath(checkpoint)
    tensors, metadata = (checkpoint, {}) if isinstance(checkpoint, Mapping) else _read(Path(path))
    _check_is_state_dict(tensors)
    file_dtypes = {dtype: name for name, dtype in _FILE_DTYPES.items()}
    request = {
        "path": path,
        "metadata": metadata,
        "tensors": [(name, file_dtypes.get(tensor.dtype, str(tensor.dtype))) for name, tensor in tensors.items()],
        "source": source,
        "skip": as_patterns(skip),
        "settings": [
            (name, _text(value), pattern)
            for name, values in settings.items()
            for pattern, value in (values if isinstance(values, Mapping) else {"*": values}).items()
        ],
    }
    packed = [tensor.detach().cpu().contiguous() for tensor in tensors.values()]
    converted, reply_text = ops.import_tensors(packed, json.dumps(request))
    reply = json.loads(reply_text)
    state_dict = {name: tensors[name] for name in reply["unchanged"]}
    for (name, dtype, shape), data in zip(reply["converted"], converted, strict=True):
        state_dict[name] = data.view(_FILE_DTYPES[dtype]).view(shape)
    return ImportedCheckpoint(state_dict, reply["scales"])
