"""Reading a checkpoint. src/io/model_reader.cpp finds and checks its files, as it does for the command line."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from ttfuse._operators import ops


class Stored(NamedTuple):
    tensors: Mapping[str, Tensor]
    metadata: dict[str, str]
    path: str
    """For a folder, the file in it that stands for the model."""


def check_is_state_dict(tensors: object) -> None:
    if not isinstance(tensors, Mapping) or not tensors:
        raise ValueError(f"the checkpoint is empty or a {type(tensors).__name__}, expected a dict of tensors")
    for name, value in tensors.items():
        if not isinstance(value, Tensor):
            found = f"the checkpoint's entry {name!r} is of type {type(value).__name__}"
            raise ValueError(f"{found}, expected only tensors: load it yourself and pass the state dict inside it")


def _is_from_torch_save(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        start = file.read(9)
    # A safetensors file starts with its header's length, which may look like either of them, and then with a brace.
    return start.startswith((b"PK", b"\x80")) and not start.endswith(b"{")


def read_checkpoint(path: Path) -> Stored:
    """A safetensors file, an index of shards, a folder with one of these, or a state dict that torch.save wrote."""
    if _is_from_torch_save(path):
        state_dict = torch.load(path, map_location="cpu", weights_only=True)
        check_is_state_dict(state_dict)
        return Stored(state_dict, {}, str(path))
    files = json.loads(ops.model_files(str(path)))
    tensors: dict[str, Tensor] = {}
    metadata: dict[str, str] = {}
    for shard in files["shards"]:
        with safe_open(shard, "pt") as file:
            tensors |= {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
            metadata = (file.metadata() or {}) | metadata
    return Stored(tensors, metadata, files["path"])
