"""Tensor-Train linear layers in one fused kernel, at a rank chosen per call."""

from ttfuse._adapter import TTAdapter, add_adapters, merge_adapters
from ttfuse._composite import slice_cores
from ttfuse._compress import compress_model
from ttfuse._frozen import FrozenTTLinear
from ttfuse._functional import tt_linear
from ttfuse._heal import heal
from ttfuse._import import ImportedCheckpoint, import_checkpoint
from ttfuse._kit import load_operators
from ttfuse._layer import TTLinear
from ttfuse._loading import load_model, load_pretrained
from ttfuse._models import freeze_model, replace_linears, set_rank
from ttfuse._nested import nested_backward
from ttfuse._onnx import export_onnx
from ttfuse._quantize import QuantizedCheckpoint, dequantize, quantize
from ttfuse._quantized_matrix import QuantizedMatrix, quantize_matrix, swizzle_scales
from ttfuse._report import CompressionReport
from ttfuse._scaled_gemm import GemmTuning, ScaledGemmRunner
from ttfuse._tt_operator import TacticRunner
from ttfuse._tuning import Tuning, tune

__all__ = [
    "CompressionReport",
    "FrozenTTLinear",
    "GemmTuning",
    "ImportedCheckpoint",
    "QuantizedCheckpoint",
    "QuantizedMatrix",
    "ScaledGemmRunner",
    "TTAdapter",
    "TTLinear",
    "TacticRunner",
    "Tuning",
    "add_adapters",
    "compress_model",
    "dequantize",
    "export_onnx",
    "freeze_model",
    "heal",
    "import_checkpoint",
    "load_model",
    "load_operators",
    "load_pretrained",
    "merge_adapters",
    "nested_backward",
    "quantize",
    "quantize_matrix",
    "replace_linears",
    "set_rank",
    "slice_cores",
    "swizzle_scales",
    "tt_linear",
    "tune",
]
