"""The fused backward operator against float64 autograd of the dense product."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from random_layers import DTYPES, shapes
from reference import IN_FEATURES, OUT_FEATURES, assert_close, exact, linear, random_weights

backward = torch.ops.ttfuse.linear_backward


def exact_gradients(y_grad, x, cores, rank):
    leaves = [exact(tensor).requires_grad_() for tensor in (x, *cores, torch.zeros(y_grad.shape[-1]))]
    return torch.autograd.grad(linear(leaves[0], leaves[1:-1], leaves[-1], rank), leaves, exact(y_grad))


def assert_backward(y_grad, x, cores, rank=None):
    found = backward(y_grad, x, cores, [], rank, None, True, True)
    # A gradient of a few elements can cancel by chance, so the error is also measured against its usual size.
    variances = exact_gradients(exact(y_grad) ** 2, exact(x) ** 2, [exact(core) ** 2 for core in cores], rank)
    for gradient, expected, variance in zip(found, exact_gradients(y_grad, x, cores, rank), variances, strict=True):
        assert_close(gradient, expected, variance.sum().sqrt())
        assert not gradient[variance == 0].any()


def random_case(shape, leading, dtype, device):
    cores, _ = random_weights(*shape, dtype, device)
    x, y_grad = (torch.randn(*leading, math.prod(modes)).to(device, dtype) for modes in shape[:2])
    return y_grad, x, cores


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=40)
@given(
    shape=shapes(),
    leading=st.sampled_from([(1,), (), (0,), (5,), (2, 3), (17,), (3, 1, 23), (300,)]),
    rank=st.none() | st.integers(1, 22),
)
def test_random_layers(device, dtype, shape, leading, rank):
    torch.manual_seed(0)
    assert_backward(*random_case(shape, leading, dtype, device), rank)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "tokens"),
    [
        pytest.param(((24, 32), (32, 40), (2,)), 1100, id="several chunks"),
        pytest.param(((40, 64), (24, 128), (5,)), 700, id="a deep half, and terms left over"),
        pytest.param(((21, 152), (70, 24), (3,)), 900, id="odd rows, and several chunks of a half"),
        pytest.param(((4, 6, 4, 8), (2, 3, 4, 8), (4, 4, 4)), 9000, id="narrow halves, in two rounds"),
        pytest.param(((24, 35), (29, 433), (2,)), 1500, id="rows that need padding"),
        pytest.param(((36, 40), (35, 43), (40,)), 200, id="several blocks of W"),
        pytest.param(((36, 43), (35, 40), (40,)), 200, id="blocks of W with odd rows"),
        pytest.param(((771, 1), (1, 515), (30,)), 70, id="low rank"),
        pytest.param(((768, 1), (1, 520), (32,)), 1500, id="low rank on the library's GEMM"),
        pytest.param(((768, 1), (1, 520), (27,)), 1500, id="low rank that the GEMM needs padded"),
        pytest.param(((1, 20, 9), (130, 1, 1), (7, 5)), 70, id="output then input"),
        pytest.param(((2, 2, 2, 567), (2, 2, 5, 5), (10, 10, 10)), 9, id="oversized bonds"),
        pytest.param(((2, 3), (3, 2), (2,)), 20_000, id="more tokens than a bond holds"),
    ],
)
def test_larger_layers(device, dtype, shape, tokens):
    assert_backward(*random_case(shape, (tokens,), dtype, device))


@pytest.mark.parametrize("offset", [1, 8])
def test_rows_of_x_may_lie_anywhere(device, offset):
    y_grad, x, cores = random_case(((32, 64), (48, 32), (2,)), (600,), torch.bfloat16, device)
    assert_backward(y_grad, functional.pad(x, (offset, offset))[:, offset:-offset], cores)


def test_views_give_the_gradients_of_packed_tensors(device):
    cores = [core.permute(3, 1, 2, 0).contiguous().permute(3, 1, 2, 0) for core in random_weights(device=device)[0]]
    y_grad = torch.randn(OUT_FEATURES, device=device).expand(40, -1)
    wide = torch.randn(40, 2 * IN_FEATURES + 1, device=device)
    for x in (wide[:, 1 : IN_FEATURES + 1], wide[:, 1::2]):
        assert_backward(y_grad, x, cores, 5)


def test_float16_holds_where_a_merged_half_would_not(device):
    y_grad, x, cores = random_case(((8, 8, 8, 8), (4, 4, 4, 4), (2, 2, 2)), (64,), torch.float32, device)
    scaled = [(core * scale).half() for core, scale in zip(cores, (1e3, 1e3, 1e-3, 1e-3), strict=True)]
    assert_backward((y_grad / 1000).half(), x.half(), scaled)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_each_token_trains_its_own_rank(device, dtype):
    y_grad, x, cores = random_case(((4, 3, 8), (5, 4, 6), (6, 8)), (4500,), dtype, device)
    ranks = torch.tensor([0, 2, 5, 99], dtype=torch.int32)[torch.randint(4, (4500,))].to(device)
    y_grad[(ranks == 0) | (ranks == 5)] = torch.nan  # What the loss of a refused row sends back.
    found = backward(y_grad, x, cores, [2, 8], None, ranks, True, True)
    parts = [exact_gradients(y_grad.where((ranks == rank)[:, None], 0), x, cores, rank) for rank in (2, 99)]
    for gradient, *expected in zip(found, *parts, strict=True):
        assert_close(gradient, sum(expected))


@pytest.mark.parametrize(
    ("x", "rank", "message"),
    [
        (torch.zeros(4, IN_FEATURES), 3, r"x has shape \[4, 96\], expected \[5, 96\]"),
        (torch.zeros(5, IN_FEATURES).half(), 3, "x has dtype float16, expected float32"),
        (torch.zeros(5, IN_FEATURES), 4, r"the active rank is 4, expected one of the layer's declared ranks \[3\]"),
    ],
)
def test_bad_input_is_named(x, rank, message):
    with pytest.raises(RuntimeError, match=message):
        backward(torch.zeros(5, OUT_FEATURES), x, random_weights()[0], [3], rank, None, True, False)
