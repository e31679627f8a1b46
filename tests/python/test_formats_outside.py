"""Codes, ties and the scale swizzle, against ml_dtypes and torchao."""

import numpy as np
import pytest
import torch

import ttfuse
from hard_values import ALL_BYTES, E2M1_VALUES, SCALE_SHAPES, as_bytes, assert_same_bits, hard_values, unscaled_codes

pytest.importorskip("ml_dtypes")
pytest.importorskip("torchao")

import ml_dtypes
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, f32_to_f4_unpacked, pack_uint4, unpack_uint4
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, nvfp4_quantize, per_tensor_amax_to_scale
from torchao.prototype.mx_formats.utils import to_blocked


def outside_codes(values, dtype):
    return torch.from_numpy(values.numpy().astype(dtype).view(np.uint8))


@pytest.mark.parametrize(
    ("format", "dtype", "numpy_dtype"),
    [
        ("fp8-e4m3", torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
        ("fp8-e5m2", torch.float8_e5m2, ml_dtypes.float8_e5m2),
    ],
)
def test_every_fp8_code_and_tie(device, format, dtype, numpy_dtype):
    grid = torch.from_numpy(ALL_BYTES.numpy().view(numpy_dtype).astype(np.float32))
    decoded = ttfuse.QuantizedMatrix(ALL_BYTES.to(device).view(dtype)[None], None, torch.ones(1, device=device))
    assert_same_bits(decoded.dequantize()[0], grid)
    values = hard_values(grid)
    assert torch.equal(unscaled_codes(values, format, device), outside_codes(values, numpy_dtype))


def test_every_fp4_tie(device):
    values = hard_values(E2M1_VALUES)
    codes = unscaled_codes(values, "nvfp4", device)
    assert torch.equal(codes, outside_codes(values, ml_dtypes.float4_e2m1fn))
    assert torch.equal(codes, f32_to_f4_unpacked(values))


def test_every_fp4_code(device):
    nibbles = torch.arange(16, dtype=torch.uint8)[None]
    parts = (pack_uint4(nibbles), to_blocked(torch.ones(1, 1).to(torch.float8_e4m3fn)), torch.ones(1))
    decoded = ttfuse.QuantizedMatrix(*(part.to(device) for part in parts)).dequantize()
    assert_same_bits(decoded, f4_unpacked_to_f32(nibbles))
    assert_same_bits(decoded, torch.from_numpy(nibbles.numpy().view(ml_dtypes.float4_e2m1fn).astype(np.float32)))


@pytest.mark.parametrize("shape", SCALE_SHAPES)
def test_the_swizzle(device, shape):
    scales = torch.randint(1, 127, shape, dtype=torch.uint8).view(torch.float8_e4m3fn)
    assert torch.equal(as_bytes(ttfuse.swizzle_scales(scales.to(device))), as_bytes(to_blocked(scales)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nvfp4_matrices_have_torchaos_bytes(device, dtype):
    values = (torch.randn(150, 208) * torch.logspace(0, -3, 150)[:, None]).to(dtype)
    # torchao multiplies by a reciprocal, which can move a tie unless the matrix's scale is a power of two.
    values[0, 0] = 6 * 448 / 256
    scale = per_tensor_amax_to_scale(values.abs().max())
    block_scales, codes = nvfp4_quantize(values, 16, scale)
    ours = ttfuse.quantize_matrix(values.to(device), "nvfp4")
    assert ours.scale.item() == scale.item()
    assert torch.equal(as_bytes(ours.block_scales), as_bytes(to_blocked(block_scales)))
    steps = values.double() / (block_scales.double() * scale).repeat_interleave(16, 1)
    is_tie = torch.isin(steps.abs(), ((E2M1_VALUES[1:8] + E2M1_VALUES[:7]) / 2).double())
    assert torch.equal(unpack_uint4(ours.codes.cpu())[~is_tie], unpack_uint4(codes)[~is_tie])
    assert torch.equal(unpack_uint4(ours.codes.cpu()), outside_codes(steps.clamp(-6, 6), ml_dtypes.float4_e2m1fn))


def test_decodes_what_torchao_wrote(device):
    values = torch.randn(130, 96)
    values[3, 16:32] = 0
    scale = per_tensor_amax_to_scale(values.abs().max())
    theirs = NVFP4Tensor.to_nvfp4(values, per_tensor_scale=scale, is_swizzled_scales=True)
    matrix = ttfuse.QuantizedMatrix(theirs.qdata.to(device), theirs.scale.to(device), scale.to(device))
    torch.testing.assert_close(matrix.dequantize().cpu(), theirs.dequantize(torch.float32), rtol=3e-7, atol=0)
