"""Codes, ties and the scale swizzle, against PyTorch's float8 types, ml_dtypes and torchao."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, f32_to_f4_unpacked, pack_uint4, unpack_uint4
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, nvfp4_quantize, per_tensor_amax_to_scale
from torchao.prototype.mx_formats.utils import to_blocked

import ttfuse

FP8 = {
    "fp8-e4m3": (torch.float8_e4m3fn, ml_dtypes.float8_e4m3fn),
    "fp8-e5m2": (torch.float8_e5m2, ml_dtypes.float8_e5m2),
}
FORMATS = [*FP8, "int8", "nvfp4"]
ALL_BYTES = torch.arange(256, dtype=torch.uint8)
E2M1_VALUES = torch.from_numpy(np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32))


def as_bytes(tensor):
    return tensor.view(torch.uint8).cpu()


def outside_codes(values, dtype):
    return torch.from_numpy(values.numpy().astype(dtype).view(np.uint8))


def assert_same_bits(found, expected):
    found = found.cpu()
    assert torch.equal(found.isnan(), expected.isnan())
    assert torch.equal(found[~found.isnan()].view(torch.int32), expected[~expected.isnan()].view(torch.int32))


def hard_values(grid):
    """Every finite value, every tie between two, and the floats on either side of each."""
    grid = grid[grid.isfinite()].unique()
    points = torch.cat([grid, (grid[1:] + grid[:-1]) / 2, torch.tensor([0.0, -0.0])])
    return torch.cat([points, points.nextafter(grid[0]), points.nextafter(grid[-1])])


def unscaled_codes(values, format, device):
    """An NVFP4 block with a 6 in it has the scale 1."""
    blocks = torch.cat([values[:, None], torch.full((len(values), 15), 6.0)], 1).to(device)
    codes = as_bytes(ttfuse.quantize_matrix(blocks, format, torch.ones(1, device=device)).codes)[:, 0]
    return codes & 0xF if format == "nvfp4" else codes


@pytest.mark.parametrize("format", FP8)
def test_every_fp8_code_and_tie(device, format):
    dtype, numpy_dtype = FP8[format]
    grid = ALL_BYTES.view(dtype).float()
    decoded = ttfuse.QuantizedMatrix(ALL_BYTES.to(device).view(dtype)[None], None, torch.ones(1, device=device))
    assert_same_bits(decoded.dequantize()[0], grid)
    assert_same_bits(decoded.dequantize()[0], torch.from_numpy(ALL_BYTES.numpy().view(numpy_dtype).astype(np.float32)))
    values = hard_values(grid)
    codes = unscaled_codes(values, format, device)
    assert torch.equal(codes, as_bytes(values.to(dtype)))
    assert torch.equal(codes, outside_codes(values, numpy_dtype))


def test_every_int8_code_and_tie(device):
    values = hard_values(ALL_BYTES.view(torch.int8).float())
    assert torch.equal(unscaled_codes(values, "int8", device), as_bytes(values.round().to(torch.int8)))
    matrix = ttfuse.QuantizedMatrix(ALL_BYTES.to(device).view(torch.int8)[None], None, torch.ones(1, device=device))
    assert_same_bits(matrix.dequantize()[0], ALL_BYTES.view(torch.int8).float())


def test_every_fp4_tie(device):
    values = hard_values(E2M1_VALUES)
    codes = unscaled_codes(values, "nvfp4", device)
    assert torch.equal(codes, outside_codes(values, ml_dtypes.float4_e2m1fn))
    assert torch.equal(codes, f32_to_f4_unpacked(values))


def test_every_fp4_code_under_every_block_scale(device):
    nibbles = torch.arange(16, dtype=torch.uint8).repeat(128, 1)
    scales = ALL_BYTES[:128, None].view(torch.float8_e4m3fn)
    parts = (pack_uint4(nibbles), to_blocked(scales), torch.ones(1))
    matrix = ttfuse.QuantizedMatrix(*(part.to(device) for part in parts))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_same_bits(matrix.dequantize(dtype).float(), E2M1_VALUES * scales.float())
    assert_same_bits(matrix.dequantize(), f4_unpacked_to_f32(nibbles) * scales.float())


@pytest.mark.parametrize(
    ("format", "expected"),
    [("fp8-e4m3", (0x7E, 0xFE, 0x7F)), ("fp8-e5m2", (0x7B, 0xFB, 0x7F)), ("int8", (0x7F, 0x80, 0))],
)
def test_overflow_saturates_as_in_cuda(device, format, expected):
    highest, lowest, nan = expected
    values = torch.tensor([1e5, torch.inf, -1e5, -torch.inf, torch.nan])
    assert unscaled_codes(values, format, device).tolist() == [highest, highest, lowest, lowest, nan]


@pytest.mark.parametrize("shape", [(1, 1), (127, 3), (128, 4), (129, 5), (300, 18)])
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


@pytest.mark.parametrize("format", FORMATS)
def test_zeros_and_extremes_stay_finite(device, format):
    values = torch.zeros(3, 32, device=device)
    assert torch.equal(ttfuse.quantize_matrix(values, format).dequantize(), values)
    for size in (1e-36, 3e38):
        values[1, 5], values[2, 20] = size, size * 1e-9
        torch.testing.assert_close(
            ttfuse.quantize_matrix(values, format).dequantize(), values, rtol=0, atol=0.07 * size
        )
    assert ttfuse.quantize_matrix(values[:0], format).dequantize().shape == (0, 32)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_weights_that_are_not_finite(device, format, bad):
    values = torch.randn(40, 2064, device=device)
    values[39, 2063] = bad
    with pytest.raises(RuntimeError, match="holds NaN or an infinite value"):
        ttfuse.quantize_matrix(values, format)
    assert ttfuse.quantize_matrix(values, format, check_finite=False).dequantize().isnan().all()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [3, 300])
def test_a_gpu_writes_the_bits_of_the_cpu(gpu, format, dtype, rows):
    stored = torch.randn(1 + rows * 4112).to(dtype)
    for offset in (0, 1):
        ours, theirs = (
            ttfuse.quantize_matrix(values[offset:][: rows * 4112].view(rows, -1), format)
            for values in (stored.to(gpu), stored)
        )
        assert all(torch.equal(as_bytes(a), as_bytes(b)) for a, b in zip(ours, theirs, strict=True) if a is not None)
        assert torch.equal(ours.dequantize(dtype).cpu(), theirs.dequantize(dtype))


def test_bad_matrices():
    with pytest.raises(ValueError, match="'fp8', expected one of fp8-e4m3"):
        ttfuse.quantize_matrix(torch.ones(2, 16), "fp8")
    for values, message in [
        (torch.ones(2, 24), "k = 24 columns, expected a multiple of 16"),
        (torch.ones(16), r"shape \[16\], expected a matrix"),
        (torch.ones(2, 16).double(), "dtype float64"),
        (torch.ones(2, 16).int(), "dtype Int"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            ttfuse.quantize_matrix(values, "nvfp4")
