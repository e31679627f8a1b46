"""Layers stored in 8 or 4 bits. src/compress/quantize.cpp does the work."""

import re
from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ttfuse._checkpoint import FLOAT_DTYPES, Checkpoint, convert
from ttfuse._operators import ops

_MARK = "cores.0.bond_scales"
_PART = re.compile(r"(.*\.|)(?:cores\.\d+(?:\.\w+_scales)?|quantization)", re.DOTALL)
_DTYPES = FLOAT_DTYPES | {
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I8": torch.int8,
    "U8": torch.uint8,
    "I32": torch.int32,
    "I64": torch.int64,
}


class QuantizedCheckpoint(NamedTuple):
    state_dict: dict[str, Tensor]
    errors: dict[str, dict[int, float]]
    """For each layer and rank, the relative Frobenius error of W."""


def quantize(source: nn.Module | Checkpoint, format: str, *, layer: str | None = None) -> QuantizedCheckpoint:
    """Stores the TT layers of a module, a state dict, a file or a folder in `format`, as `ttfuse quantize` does.

    `format` is "fp8-e4m3", "fp8-e5m2", "int8" or "nvfp4". `layer` names the only one to take. `source` is not changed.
    """
    checkpoint = source.state_dict() if isinstance(source, nn.Module) else source
    state_dict, reply = convert(ops.quantize_tensors, checkpoint, _DTYPES, format=format, layer=layer)
    return QuantizedCheckpoint(state_dict, {name: dict(errors) for name, errors in reply["errors"].items()})


def dequantize_in_place(state_dict: MutableMapping[str, Tensor]) -> None:
    prefixes = [key.removesuffix(_MARK) for key in state_dict if f".{key}".endswith(f".{_MARK}")]
    if not prefixes:
        return
    keys = defaultdict(list)
    for key in state_dict:
        if match := _PART.fullmatch(key):
            keys[match[1]].append(key)
    for prefix in prefixes:
        decoded, _ = convert(ops.dequantize_tensors, {key: state_dict[key] for key in keys[prefix]}, _DTYPES)
        device = state_dict[prefix + _MARK].device
        for key in keys[prefix]:
            del state_dict[key]
        state_dict.update({key: tensor.to(device) for key, tensor in decoded.items()})


def dequantize(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The same state dict with plain cores, of their former dtype, in place of quantised ones."""
    plain = dict(state_dict)
    dequantize_in_place(plain)
    return plain
