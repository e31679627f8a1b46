"""Passes a checkpoint to an operator that converts it. adapters/torch/checkpoint.hpp is the other side."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ttfuse._files import Stored, check_is_state_dict, read_checkpoint
from ttfuse._operators import DTYPES

Checkpoint = str | os.PathLike[str] | Mapping[str, Tensor]
Operator = Callable[[list[Tensor], str], tuple[list[Tensor], str]]

FLOAT_DTYPES = dict(zip(("F32", "F16", "BF16", "F64"), DTYPES, strict=True))


def convert(
    operator: Operator, checkpoint: Checkpoint, dtypes: Mapping[str, torch.dtype], **request: object
) -> tuple[dict[str, Tensor], Any]:
    """The converted state dict, and the operator's reply. Unchanged tensors are the checkpoint's own.

    `dtypes` are those that the operator knows, by their names in a file.
    """
    tensors, metadata, path = (
        Stored(checkpoint, {}, "") if isinstance(checkpoint, Mapping) else read_checkpoint(Path(checkpoint))
    )
    check_is_state_dict(tensors)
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
