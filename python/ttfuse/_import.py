"""Other libraries' checkpoints. This only reads them: src/io/import converts them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from ttfuse._checkpoint import FLOAT_DTYPES, Checkpoint, convert
from ttfuse._names import Patterns, as_patterns
from ttfuse._operators import ops

Value = float | bool | Sequence[int]


class ImportedCheckpoint(NamedTuple):
    state_dict: dict[str, Tensor]
    scales: dict[str, float]
    """For each layer, the scale that is already folded into its cores."""


def _text(value: Value) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def import_checkpoint(
    checkpoint: Checkpoint,
    source: str,
    *,
    skip: Patterns = (),
    **settings: Value | Mapping[str, Value],
) -> ImportedCheckpoint:
    """Converts a state dict, a .safetensors, .pt or .bin file, or a folder, as `ttfuse import` does.

    `settings` are its options, such as `in_modes=(4, 6, 5)` for --in-modes. A dict gives values by layer pattern.
    """
    listed = [
        (name, _text(value), pattern)
        for name, values in settings.items()
        for pattern, value in (values if isinstance(values, Mapping) else {"*": values}).items()
    ]
    state_dict, reply = convert(
        ops.import_tensors, checkpoint, FLOAT_DTYPES, source=source, skip=as_patterns(skip), settings=listed
    )
    return ImportedCheckpoint(state_dict, reply["scales"])
