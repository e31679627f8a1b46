"""Frozen layers that are allowed to multiply in 8 or 4 bits, and inputs that are already quantised."""

import os
import pickle

import pytest
import torch

import ttfuse
from reference import IN_FEATURES, assert_linear, random_weights, relative_error

TOKENS = 4096
each_format = pytest.mark.parametrize("format", ["fp8-e4m3", "int8"])
ATTN = ((8, 8, 64), (8, 8, 64), (16, 16))


def quantised_layer(modes, format, dtype=torch.bfloat16, **options):
    """A layer whose plan for many tokens uses the format, and its W and bias in float32."""
    if torch.cuda.get_device_capability()[0] != 9 or os.environ.get("TTFUSE_MMA_SYNC") == "1":
        pytest.skip("only wgmma has 8-bit kernels")
    cores, bias = random_weights(*modes, dtype, "cuda")
    frozen = ttfuse.TTLinear.from_cores(cores, bias).freeze(compute=format, **options)
    assert format in frozen.plan(TOKENS)
    return frozen, ttfuse.TTLinear.from_cores([core.float() for core in cores]).to_dense().detach(), bias.float()


@each_format
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_small_call_is_unquantised(device, format, dtype):
    weights = random_weights(dtype=dtype, device=device)
    frozen = ttfuse.TTLinear.from_cores(*weights).freeze(compute=format)
    x = torch.randn(3, IN_FEATURES, device=device, dtype=dtype)
    assert_linear(frozen(x), x, *weights)
    assert "unquantised" in frozen.plan(3)


def test_bad_requests_are_refused(weights):
    layer = ttfuse.TTLinear.from_cores(*weights)
    with pytest.raises(ValueError, match=r"compute is 'fp8-e5m2', expected one of .*int8"):
        layer.freeze(compute="fp8-e5m2")
    layer.cores[1].data[0, 0, 0, 0] = torch.inf
    with pytest.raises(ValueError, match="core 1 holds NaN or infinity"):
        layer.freeze(compute="int8")


@each_format
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "modes",
    [
        ATTN,
        ((16, 16, 16), (16, 16, 16), (8, 8)),
        ((8, 8, 8, 8), (8, 14, 8, 16), (16,) * 3),
        ((86, 128), (64, 64), (12,)),
    ],
)
def test_error_is_at_most_twice_a_dense_gemms(gpu, format, dtype, modes):
    frozen, weight, bias = quantised_layer(modes, format, dtype)
    rounded_weight = ttfuse.quantize_matrix(weight, format).dequantize()
    x = torch.randn(TOKENS, frozen.in_features, device=gpu, dtype=dtype)
    for outliers in (0, 8):
        x[:, torch.randperm(frozen.in_features)[:outliers]] *= 100
        exact = x.float() @ weight.T
        dense = ttfuse.quantize_matrix(x, format).dequantize() @ rounded_weight.T
        assert relative_error(frozen(x) - bias, exact) <= 2 * relative_error(dense, exact)


@each_format
def test_epilogue_odd_rows_and_graphs(gpu, format):
    frozen, weight, bias = quantised_layer(ATTN, format)
    x = torch.randn(TOKENS + 1, 4099, device=gpu, dtype=torch.bfloat16)[:, 3:]
    residual = torch.randn(TOKENS + 1, 4096, device=gpu, dtype=torch.bfloat16)
    y = frozen(x, activation="relu", residual=residual)
    assert relative_error(y, (x.float() @ weight.T + bias + residual).relu()) < 0.06
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = frozen(x, activation="relu", residual=residual)
    graph.replay()
    assert torch.equal(replayed, y)


@each_format
def test_the_request_survives_moves_and_pickling(gpu, format):
    frozen, _, _ = quantised_layer(ATTN, format)
    x = torch.randn(TOKENS, 4096, device=gpu, dtype=torch.bfloat16)
    y = frozen(x)
    moved = pickle.loads(pickle.dumps(frozen.cpu()))
    assert "unquantised" in moved.plan(TOKENS)
    assert torch.equal(moved.cuda()(x), y)


def test_tuning_tells_quantised_plans_from_the_rest(gpu):
    frozen, weight, bias = quantised_layer(((64, 64), (64, 64), (13,)), "int8")
    x = torch.randn(TOKENS, 4096, device=gpu, dtype=torch.bfloat16)
    tactics = frozen.tactics(TOKENS)
    assert {"unquantised" in text for text in tactics} == {True, False}
    for number, text in enumerate(tactics):
        error = relative_error(frozen.run_tactic(x, number), x.float() @ weight.T + bias)
        assert error < 0.01 if "unquantised" in text else 0.01 < error < 0.05


def test_ranks_on_the_device_are_unquantised(gpu):
    frozen, weight, bias = quantised_layer(ATTN, "int8", device_ranks=True, max_resident_bytes=1 << 24)
    x = torch.randn(TOKENS, 4096, device=gpu, dtype=torch.bfloat16)
    rank = torch.tensor(16, dtype=torch.int32, device=gpu)
    assert relative_error(frozen(x, rank), x.float() @ weight.T + bias) < 1e-2


@pytest.mark.parametrize("format", ["fp8-e4m3", "fp8-e5m2", "int8", "nvfp4"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_quantised_x_gives_the_result_of_its_values(device, format, dtype):
    weights = random_weights((8, 12), (5, 7), (6,), dtype, device)
    frozen = ttfuse.TTLinear.from_cores(*weights).freeze()
    x = ttfuse.quantize_matrix(torch.randn(9, 96, device=device), format)
    values, residual = x.dequantize(dtype), torch.randn(9, 35, device=device, dtype=dtype)
    assert torch.equal(frozen(x, 3, activation="silu"), frozen(values, 3, activation="silu"))
    assert torch.equal(frozen(x, residual=residual), frozen(values, residual=residual))
    assert torch.equal(torch.compile(frozen, fullgraph=True, backend="aot_eager")(x), frozen(values))
    with pytest.raises(RuntimeError, match="x has 9 x 32 quantised values, expected 9 x 96"):
        frozen(ttfuse.quantize_matrix(values[:, :32], format))


@each_format
def test_the_kernel_reads_codes_of_its_own_format_without_workspace(gpu, format):
    frozen, weight, bias = quantised_layer(ATTN, format, max_workspace_bytes=0)
    x = ttfuse.quantize_matrix(torch.randn(TOKENS, 4096, device=gpu), format)
    assert relative_error(frozen(x), x.dequantize() @ weight.T + bias) < 0.05
    with pytest.raises(RuntimeError, match="decoding x from nvfp4 needs 33554432 bytes of workspace"):
        frozen(ttfuse.quantize_matrix(x.dequantize(), "nvfp4"))
