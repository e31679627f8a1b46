"""Dense matrices in 8 or 4 bits: the operands of the scaled GEMM."""

from typing import NamedTuple

import torch
from torch import Tensor

from ttfuse._operators import ops

# Both in the order of the C++ enum.
FORMATS = ("fp8-e4m3", "fp8-e5m2", "int8", "nvfp4")
_CODE_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8)


def as_codes(codes: Tensor) -> Tensor:
    """The operators take NVFP4 as bytes, since PyTorch can hardly copy its own type for it."""
    return codes.view(torch.uint8) if codes.dtype == torch.float4_e2m1fn_x2 else codes


class QuantizedMatrix(NamedTuple):
    """value = code x block scale x scale."""

    codes: Tensor
    """float8_e4m3fn, float8_e5m2 or int8; for NVFP4, uint8 with two values in each."""
    block_scales: Tensor | None
    """NVFP4's, swizzled."""
    scale: Tensor

    def dequantize(self, dtype: torch.dtype = torch.float32) -> Tensor:
        values: Tensor = ops.dequantize_matrix(as_codes(self.codes), self.block_scales, self.scale, dtype)
        return values


def quantize_matrix(
    values: Tensor, format: str, scale: Tensor | None = None, *, check_finite: bool = True
) -> QuantizedMatrix:
    """Rounds a matrix, on its device. `format` is "fp8-e4m3", "fp8-e5m2", "int8" or "nvfp4".

    By default the scale comes from the largest magnitude, and NaN or infinity is an error. That check waits for a GPU;
    without it, such a value makes the scale NaN. With a `scale` of your own, values that do not fit saturate.
    """
    if format not in FORMATS:
        raise ValueError(f"the format is {format!r}, expected one of {', '.join(FORMATS)}")
    codes, block_scales, found = ops.quantize_matrix(values.detach(), FORMATS.index(format), scale, check_finite)
    return QuantizedMatrix(codes, block_scales if format == "nvfp4" else None, found if scale is None else scale)


def swizzle_scales(block_scales: Tensor) -> Tensor:
    """Turns row-major NVFP4 scales, as checkpoints hold them, into the layout of cuBLASLt. It works on the host."""
    swizzled: Tensor = ops.swizzle_scales(block_scales.cpu())
    return swizzled.to(block_scales.device)


def check_one_device(**tensors: Tensor | None) -> None:
    """One meta tensor among real ones comes to a fake kernel too, and must not get an uninitialised result."""
    (first, device), *others = [(name, tensor.device) for name, tensor in tensors.items() if tensor is not None]
    for name, other in others:
        if other != device:
            raise RuntimeError(f"{name} is on {other}, expected {device}, the device of {first}")


def _fake_quantize(values: Tensor, format: int, scale: Tensor | None, _check: bool) -> tuple[Tensor, Tensor, Tensor]:
    check_one_device(values=values, scale=scale)
    rows, columns = values.shape
    is_nvfp4 = FORMATS[format] == "nvfp4"
    scale_bytes = 512 * ((rows + 127) // 128) * ((columns + 63) // 64) if is_nvfp4 else 0
    return (
        values.new_empty(rows, columns // 2 if is_nvfp4 else columns, dtype=_CODE_DTYPES[format]),
        values.new_empty(scale_bytes, dtype=torch.float8_e4m3fn),
        values.new_empty(1 if scale is None else 0, dtype=torch.float32),
    )


def _fake_dequantize(codes: Tensor, block_scales: Tensor | None, scale: Tensor, dtype: torch.dtype) -> Tensor:
    check_one_device(codes=codes, block_scales=block_scales, scale=scale)
    return codes.new_empty(codes.shape[0], codes.shape[1] * (2 if codes.dtype == torch.uint8 else 1), dtype=dtype)


torch.library.register_fake("ttfuse::quantize_matrix", _fake_quantize)
torch.library.register_fake("ttfuse::dequantize_matrix", _fake_dequantize)
