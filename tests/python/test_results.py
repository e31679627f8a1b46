"""The fused paths against the dense product."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfuse
from random_layers import DTYPES, shapes
from reference import (
    IN_FEATURES,
    OUT_FEATURES,
    TOLERANCES,
    assert_close,
    assert_linear,
    dense,
    exact,
    linear,
    random_weights,
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=40)
@given(
    shape=shapes(),
    leading=st.sampled_from([(1,), (), (0,), (2, 0), (5,), (2, 3), (17,), (3, 1, 23), (300,)]),
    rank=st.none() | st.integers(1, 22),
    has_bias=st.booleans(),
)
def test_random_layers(device, dtype, shape, leading, rank, has_bias):
    torch.manual_seed(0)
    cores, bias = random_weights(*shape, dtype, device)
    bias = bias if has_bias else None
    x = torch.randn(*leading, math.prod(shape[0])).to(device, dtype)
    assert_linear(ttfuse.tt_linear(x, cores, bias, rank), x, cores, bias, rank)
    assert_linear(ttfuse.FrozenTTLinear(cores, bias)(x, rank), x, cores, bias, rank)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_activation_applies_after_the_residual(device, make_layer, dtype):
    cores, bias = random_weights(dtype=dtype, device=device)
    layer = make_layer(cores, bias)
    x = torch.randn(2, 5, IN_FEATURES).to(device, dtype)
    residual = torch.randn(OUT_FEATURES, 5, 2).to(device, dtype).permute(2, 1, 0)
    plain = linear(x, cores, bias)
    assert_close(layer(x, residual=residual), plain + exact(residual))
    for name in ("relu", "gelu", "silu"):
        activation = getattr(torch.nn.functional, name)
        assert_close(layer(x, activation=name), activation(plain))
        assert_close(layer(x, activation=name, residual=residual), activation(plain + exact(residual)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_views_give_the_result_of_packed_input(device, make_layer, dtype):
    layer = make_layer(*random_weights(dtype=dtype, device=device))
    wide = torch.randn(4, 6, 2 * IN_FEATURES + 3).to(device, dtype)
    views = {
        "padded rows": wide[..., :IN_FEATURES],
        "misaligned": wide.flatten()[1 : 1 + 7 * IN_FEATURES].view(7, -1),
        "misaligned and padded": wide[..., 1 : 1 + IN_FEATURES],
        "one row of each batch": wide[:, 2:3, :IN_FEATURES],
        "uneven rows": wide[:, :5, :IN_FEATURES],
        "swapped batches": wide[..., :IN_FEATURES].transpose(0, 1),
        "every other column": wide[..., : 2 * IN_FEATURES : 2],
        "transposed": wide.flatten()[: 9 * IN_FEATURES].view(-1, 9).T,
        "expanded rows": wide[0, 0, :IN_FEATURES].expand(5, -1),
        "expanded columns": wide[0, :, :1].expand(-1, IN_FEATURES),
        "overlapping rows": wide[0, 0].unfold(0, IN_FEATURES, 8),
    }
    for name, view in views.items():
        packed = view.clone(memory_format=torch.contiguous_format)
        assert (layer(view) - layer(packed)).norm() <= TOLERANCES[dtype] * layer(packed).norm(), name


def test_cores_and_bias_may_be_views(device, weights):
    cores, bias = weights
    views = [core.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0) for core in cores]
    views[1] = views[1][:, :1].expand(cores[1].shape)
    x = torch.randn(5, IN_FEATURES, device=device)
    assert_linear(ttfuse.tt_linear(x, views, bias.repeat_interleave(2)[::2]), x, views, bias)


def test_slices_are_views_of_the_layer_at_that_rank(device, weights):
    cores, _ = weights
    sliced = ttfuse.slice_cores(cores, 7)
    assert [core.shape[3] for core in sliced] == [6, 7, 1]
    assert [core.data_ptr() for core in sliced] == [core.data_ptr() for core in cores]
    x = torch.randn(5, IN_FEATURES, device=device)
    assert_linear(ttfuse.tt_linear(x, sliced), x, cores, rank=7)


@pytest.mark.parametrize("rank", [None, 3])
def test_to_dense(make_layer, weights, rank):
    assert_close(make_layer(*weights).to_dense(rank), dense(weights[0], rank))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("tokens", [3, 200])
def test_a_nan_stays_in_its_row(device, make_layer, dtype, tokens):
    layer = make_layer(*random_weights(dtype=dtype, device=device))
    x = torch.randn(tokens, IN_FEATURES).to(device, dtype)
    expected = layer(x)
    x[1, 0] = x[1, -1] = expected[1] = math.nan
    torch.testing.assert_close(layer(x), expected, rtol=0, atol=0, equal_nan=True)


def test_threads_share_a_layer(device, make_layer, weights):
    layer = make_layer(*weights)
    xs = [torch.randn(tokens, IN_FEATURES, device=device) for tokens in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(xs, pool.map(layer, xs), strict=True):
            assert_linear(y, x, *weights)


@pytest.mark.parametrize("layer_dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_the_dtypes_of_nn_linear(device, make_layer, layer_dtype):
    cores, bias = random_weights(dtype=layer_dtype, device=device)
    layer = make_layer(cores, bias)
    x, residual = torch.randn(5, IN_FEATURES, device=device), torch.randn(5, OUT_FEATURES, device=device)
    with torch.autocast(device, torch.bfloat16):
        y, summed = layer(x), layer(x, residual=residual)
    assert_linear(y, x.bfloat16(), [core.bfloat16() for core in cores], bias.bfloat16())
    assert torch.equal(summed, y + residual)
