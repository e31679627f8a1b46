"""Tensor-Train linear layers in one fused kernel, at a rank chosen per call."""

from ttfuse._composite import slice_cores
from ttfuse._frozen import FrozenTTLinear
from ttfuse._functional import tt_linear
from ttfuse._import import ImportedCheckpoint, import_checkpoint
from ttfuse._layer import TTLinear

__all__ = ["FrozenTTLinear", "ImportedCheckpoint", "TTLinear", "import_checkpoint", "slice_cores", "tt_linear"]
