"""Gradients against float64 autograd of the dense product."""

import pytest
import torch
from torch.autograd import forward_ad

import ttfuse
from reference import IN_FEATURES, OUT_FEATURES, assert_close, dense, exact, linear, random_weights


def assert_gradients(y, expected, inputs):
    y_grad = torch.randn_like(y)
    wanted = torch.autograd.grad(expected, inputs, exact(y_grad))
    for found, gradient in zip(torch.autograd.grad(y, inputs, y_grad), wanted, strict=True):
        assert_close(found, exact(gradient))


@pytest.mark.parametrize("rank", [None, 3])
def test_parameters_get_gradients(device, weights, rank):
    layer = ttfuse.TTLinear.from_cores(*weights)
    x = torch.randn(2, 5, IN_FEATURES, device=device)
    assert_gradients(layer(x, rank), linear(x, layer.cores, layer.bias, rank), list(layer.parameters()))


@pytest.mark.parametrize("needy", ["x", "residual"])
def test_inputs_get_gradients_through_fixed_weights(device, make_layer, weights, needy):
    layer = make_layer(*weights)
    inputs = {"x": torch.randn(5, IN_FEATURES, device=device), "residual": torch.randn(5, OUT_FEATURES, device=device)}
    inputs[needy].requires_grad_()
    expected = torch.nn.functional.silu(linear(inputs["x"], *weights, 3) + exact(inputs["residual"]))
    assert_gradients(layer(**inputs, active_rank=3, activation="silu"), expected, [inputs[needy]])


def test_a_layer_frozen_in_inference_mode_passes_second_derivatives():
    weights = random_weights()
    with torch.inference_mode():
        frozen = ttfuse.FrozenTTLinear(*weights)
    x = torch.randn(5, IN_FEATURES, requires_grad=True)
    found, expected = (
        torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)[0] for y in (frozen(x), linear(x, *weights))
    )
    assert_gradients(found, exact(expected), [x])


@pytest.mark.parametrize("rank", [3, torch.tensor([3, 8, 1, 3, 5], dtype=torch.int32)], ids=["host", "per_token"])
def test_a_trainable_layer_passes_second_derivatives(rank):
    layer = ttfuse.TTLinear.from_cores(*random_weights())
    x = torch.randn(5, IN_FEATURES, requires_grad=True)
    leaves = [x, *layer.parameters()]
    ranks = torch.as_tensor(rank).expand(5).tolist()
    rows = torch.stack([linear(row, layer.cores, layer.bias, own) for row, own in zip(x, ranks, strict=True)])
    found, expected = (
        torch.cat([part.flatten() for part in torch.autograd.grad(y.pow(3).sum(), leaves, create_graph=True)])
        for y in (layer(x, rank), rows)
    )
    assert_gradients(found, exact(expected), leaves)


@pytest.mark.parametrize("name", ["cores.1", "bias"])
def test_only_some_parameters_may_train(name):
    layer = ttfuse.TTLinear.from_cores(*random_weights()).requires_grad_(False)
    parameter, x = layer.get_parameter(name).requires_grad_(), torch.randn(5, IN_FEATURES)
    assert_gradients(layer(x), linear(x, layer.cores, layer.bias), [parameter])


def test_batched_gradients():
    layer = ttfuse.TTLinear.from_cores(*random_weights())
    x = torch.randn(IN_FEATURES)
    assert_close(torch.autograd.functional.jacobian(layer, x, vectorize=True), dense(layer.cores))
    y = layer(x.requires_grad_())
    rows = torch.vmap(lambda row: torch.autograd.grad(y, x, row)[0])(torch.eye(OUT_FEATURES))
    assert_close(rows, dense(layer.cores))


def test_forward_mode_keeps_its_tangent(make_layer):
    cores, bias = random_weights()
    layer = make_layer(cores, bias)
    x, tangent = torch.randn(2, 5, IN_FEATURES)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, tangent))).tangent, linear(tangent, cores))


def test_torch_func_transforms(make_layer):
    cores, bias = random_weights()
    layer = make_layer(cores, bias)
    x = torch.randn(4, IN_FEATURES)
    assert_close(torch.vmap(layer)(x), linear(x, cores, bias))
    assert_close(torch.func.jacrev(layer)(x[0]), dense(cores))


def test_per_sample_gradients():
    cores, _ = random_weights()
    xs = torch.randn(4, IN_FEATURES)

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda cores, x: function(x, cores).square().sum()), (None, 0))(cores, xs)

    for found, expected in zip(per_sample(ttfuse.tt_linear), per_sample(linear), strict=True):
        assert_close(found, exact(expected))


def test_autocast_trains_float32_parameters(device, weights):
    layer = ttfuse.TTLinear.from_cores(*weights)
    x = torch.randn(50, IN_FEATURES, device=device)
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    y.float().square().sum().backward()
    (expected,) = torch.autograd.grad(linear(x, layer.cores, layer.bias).square().sum(), layer.cores[1])
    assert (layer.cores[1].grad - expected).norm() < 0.03 * expected.norm()
