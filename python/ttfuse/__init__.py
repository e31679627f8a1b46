"""Tensor-Train linear layers in one fused kernel, at a rank chosen per call."""

from ttfuse._composite import slice_cores
from ttfuse._frozen import FrozenTTLinear
from ttfuse._functional import tt_linear
from ttfuse._layer import TTLinear

__all__ = ["FrozenTTLinear", "TTLinear", "slice_cores", "tt_linear"]
