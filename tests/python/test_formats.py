"""Codes and ties against PyTorch's own types, and a GPU against the CPU. This needs no other library."""

import pytest
import torch

import ttfuse
from hard_values import ALL_BYTES, E2M1_VALUES, SCALE_SHAPES, as_bytes, assert_same_bits, hard_values, unscaled_codes

FP8 = {"fp8-e4m3": torch.float8_e4m3fn, "fp8-e5m2": torch.float8_e5m2}
FORMATS = [*FP8, "int8", "nvfp4"]


@pytest.mark.parametrize("format", FP8)
def test_every_fp8_code_and_tie(device, format):
    dtype = FP8[format]
    grid = ALL_BYTES.view(dtype).float()
    decoded = ttfuse.QuantizedMatrix(ALL_BYTES.to(device).view(dtype)[None], None, torch.ones(1, device=device))
    assert_same_bits(decoded.dequantize()[0], grid)
    values = hard_values(grid)
    codes = unscaled_codes(values, format, device)
    assert torch.equal(codes, as_bytes(values.to(dtype)))


def test_every_int8_code_and_tie(device):
    values = hard_values(ALL_BYTES.view(torch.int8).float())
    assert torch.equal(unscaled_codes(values, "int8", device), as_bytes(values.round().to(torch.int8)))
    matrix = ttfuse.QuantizedMatrix(ALL_BYTES.to(device).view(torch.int8)[None], None, torch.ones(1, device=device))
    assert_same_bits(matrix.dequantize()[0], ALL_BYTES.view(torch.int8).float())


def test_a_gpu_takes_every_fp4_tie_as_the_cpu_does(gpu):
    values = hard_values(E2M1_VALUES)
    assert torch.equal(unscaled_codes(values, "nvfp4", gpu), unscaled_codes(values, "nvfp4", "cpu"))


def test_every_fp4_code_under_every_block_scale(device):
    nibbles = torch.arange(16, dtype=torch.uint8).repeat(128, 1)
    scales = ALL_BYTES[:128, None].view(torch.float8_e4m3fn)
    parts = (nibbles[:, ::2] | nibbles[:, 1::2] << 4, ttfuse.swizzle_scales(scales), torch.ones(1))
    matrix = ttfuse.QuantizedMatrix(*(part.to(device) for part in parts))
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        assert_same_bits(matrix.dequantize(dtype).float(), E2M1_VALUES * scales.float())


@pytest.mark.parametrize(
    ("format", "expected"),
    [("fp8-e4m3", (0x7E, 0xFE, 0x7F)), ("fp8-e5m2", (0x7B, 0xFB, 0x7F)), ("int8", (0x7F, 0x80, 0))],
)
def test_overflow_saturates_as_in_cuda(device, format, expected):
    highest, lowest, nan = expected
    values = torch.tensor([1e5, torch.inf, -1e5, -torch.inf, torch.nan])
    assert unscaled_codes(values, format, device).tolist() == [highest, highest, lowest, lowest, nan]


@pytest.mark.parametrize("shape", SCALE_SHAPES)
def test_a_gpu_swizzles_as_the_cpu_does(gpu, shape):
    scales = torch.randint(1, 127, shape, dtype=torch.uint8).view(torch.float8_e4m3fn)
    assert torch.equal(as_bytes(ttfuse.swizzle_scales(scales.to(gpu))), as_bytes(ttfuse.swizzle_scales(scales)))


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
