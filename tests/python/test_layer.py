"""TTLinear as an nn.Module."""

import pytest
import safetensors.torch
import torch
from torch import nn

import ttfuse
from reference import IN_FEATURES, assert_linear, random_weights


@pytest.mark.parametrize(("in_features", "out_features"), [(768, 3072), (11008, 4096), (64, 50257), (97, 101), (1, 1)])
def test_any_widths_get_modes(in_features, out_features):
    layer = ttfuse.TTLinear(in_features, out_features, max_rank=2)
    assert (layer.in_features, layer.out_features) == (in_features, out_features)
    with torch.no_grad():
        assert layer(torch.randn(1, in_features)).shape == (1, out_features)


def test_given_modes_are_kept():
    layer = ttfuse.TTLinear(96, 120, 4, (4, 3, 8), (5, 4, 6), bias=False, dtype=torch.float16)
    assert repr(layer).split("\n")[1].strip() == "in_modes=(4, 3, 8), out_modes=(5, 4, 6), bonds=(4, 4), bias=False"
    assert [parameter.dtype for parameter in layer.parameters()] == [torch.float16] * 3


@pytest.mark.parametrize("modes", [None, (8, 8, 8)])
def test_starts_with_the_variance_of_nn_linear(modes):
    layer, dense = ttfuse.TTLinear(512, 512, 16, modes, modes), nn.Linear(512, 512)
    assert layer.to_dense().var().item() == pytest.approx(dense.weight.var().item(), rel=0.2)
    assert layer.bias.var().item() == pytest.approx(dense.bias.var().item(), rel=0.2)


def test_meta_layers_take_their_values_later(device, make_layer, weights):
    cores, bias = weights
    x = torch.randn(3, IN_FEATURES, device=device)
    state = make_layer(cores, bias, [2, 8]).state_dict()
    for assign in (False, True):
        layer = make_layer(*random_weights(device="meta"))
        assert layer(x.to("meta")).shape == (3, 120)
        (layer if assign else layer.to_empty(device=device)).load_state_dict(state, assign=assign)
        assert layer.ranks == (2, 8)
        assert_linear(layer(x), x, cores, bias)


def test_meta_initialisation():
    with torch.device("meta"):
        layer = ttfuse.TTLinear(64, 64)
    assert all(parameter.is_meta for parameter in layer.parameters())
    layer.to_empty(device="cpu").reset_parameters()
    assert 0 < layer.to_dense().std() < 1


def step(optimizer, **options):
    def update(layer):
        for parameter in layer.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer(layer.parameters(), lr=0.1, **options).step()

    return update


UPDATES = {
    "sgd": step(torch.optim.SGD),
    "fused adam": step(torch.optim.Adam, fused=True),
    "write through data": lambda layer: layer.cores[1].data.mul_(2),
    "new data": lambda layer: setattr(layer.cores[0], "data", layer.cores[0].data + 1),
    "new parameter": lambda layer: layer.cores.__setitem__(2, nn.Parameter(layer.cores[2] + 1)),
    "load": lambda layer: layer.load_state_dict({key: value + 1 for key, value in layer.state_dict().items()}),
    "to": lambda layer: layer.to(torch.bfloat16).to(torch.float32),
}


@pytest.mark.parametrize("update", UPDATES)
@torch.no_grad()
def test_is_never_stale(device, weights, update):
    layer = ttfuse.TTLinear.from_cores(*weights)
    x = torch.randn(3, IN_FEATURES, device=device)
    before = layer(x)
    UPDATES[update](layer)
    after = layer(x)
    assert not torch.equal(after, before)
    assert_linear(after, x, list(layer.cores), layer.bias)


def test_state_dict_has_the_portable_keys(make_layer):
    cores, bias = random_weights()
    assert set(make_layer(cores).state_dict()) == {"cores.0", "cores.1", "cores.2"}
    model = nn.Sequential(make_layer(cores, bias, [8, 2]))
    saved = safetensors.torch.load(safetensors.torch.save(model.state_dict()))
    expected = {f"0.cores.{k}": core for k, core in enumerate(cores)}
    expected |= {"0.bias": bias, "0.ranks": torch.tensor([2, 8], dtype=torch.int32)}
    torch.testing.assert_close(saved, expected, rtol=0, atol=0)


def test_ranks_follow_the_cores_that_are_loaded(make_layer):
    cores, bias = random_weights()
    layer = make_layer(cores, bias, [4])
    declared = make_layer(cores, bias, [1, 8]).state_dict()
    layer.load_state_dict(declared)
    assert layer.ranks == (1, 8)
    assert "ranks" in declared
    layer.load_state_dict({"bias": bias}, strict=False)
    assert layer.ranks == (1, 8)
    layer.load_state_dict(make_layer(cores, bias).state_dict())
    assert layer.ranks == ()


def test_loading_reports_keys_and_shapes(make_layer):
    cores, bias = random_weights()
    model = nn.Sequential(make_layer(cores, bias))
    state = model.state_dict()
    state["0.weight"] = state.pop("0.cores.1")
    assert tuple(model.load_state_dict(state, strict=False)) == (["0.cores.1"], ["0.weight"])
    with pytest.raises(RuntimeError, match=r"size mismatch for (0\.)?cores\.0"):
        model.load_state_dict(model.state_dict() | {"0.cores.0": cores[1]})


@pytest.mark.parametrize("x_needs_grad", [False, True])
def test_declared_ranks_are_enforced(device, make_layer, weights, x_needs_grad):
    layer = make_layer(*weights)
    x = torch.randn(3, IN_FEATURES, device=device, requires_grad=x_needs_grad)
    layer.ranks = [16, 2]
    for rank in (2, 8, 100, None):
        assert_linear(layer(x, rank), x, *weights, rank)
    for call in (lambda: layer(x, 4), lambda: layer.to_dense(4)):
        with pytest.raises(RuntimeError, match=r"active rank is 4, expected one of .* declared ranks \[2, 16\]"):
            call()
    layer.ranks = ()
    assert_linear(layer(x, 4), x, *weights, 4)


def test_parametrized_cores_and_bias_are_followed():
    cores, bias = random_weights()
    layer = ttfuse.TTLinear.from_cores(cores, bias).requires_grad_(False)
    torch.nn.utils.parametrize.register_parametrization(layer.cores, "1", torch.nn.Tanh())
    torch.nn.utils.parametrize.register_parametrization(layer, "bias", torch.nn.Tanh())
    x = torch.randn(3, IN_FEATURES)
    assert_linear(layer(x), x, [cores[0], cores[1].tanh(), cores[2]], bias.tanh())


def test_modes_may_be_a_numpy_array():
    layer = ttfuse.TTLinear(24, 30, 2, torch.tensor([4, 6]).numpy(), torch.tensor([5, 6]).numpy())
    assert (layer.in_modes, layer.out_modes) == ((4, 6), (5, 6))
