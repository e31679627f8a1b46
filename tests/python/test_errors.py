"""Bad input gets an error that names the tensor, what was found and what was expected."""

import re

import pytest
import torch

import ttfuse
from reference import IN_FEATURES, OUT_FEATURES, random_weights

X = torch.zeros(2, IN_FEATURES)
CORES, BIAS = random_weights()


def raises(message):
    return pytest.raises((RuntimeError, ValueError), match=re.escape(message))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X[:, 1:]}, "x has shape [2, 95], but input modes [4, 3, 8] need 96 columns"),
        ({"x": X[0, 0]}, "x has shape [], but input modes"),
        ({"x": X.half()}, "x has dtype float16, expected float32"),
        ({"x": X.double()}, "x has dtype float64, expected float32"),
        ({"x": X.to("meta")}, "x is on meta, expected cpu"),
        ({"active_rank": 0}, "the active rank is 0, expected at least 1"),
        ({"active_rank": -3}, "the active rank is -3, expected at least 1"),
        ({"activation": "tanh"}, "activation is 'tanh', expected one of"),
        ({"residual": torch.zeros(OUT_FEATURES)}, "residual has shape [120], expected [2, 120]"),
        ({"residual": torch.zeros(2, OUT_FEATURES).half()}, "residual has dtype float16, expected float32"),
    ],
)
@pytest.mark.parametrize("x_needs_grad", [False, True])
def test_bad_calls(make_layer, arguments, message, x_needs_grad):
    arguments = {"x": X} | arguments
    with raises(message):
        make_layer(CORES, BIAS)(**arguments | {"x": arguments["x"].detach().requires_grad_(x_needs_grad)})


@pytest.mark.parametrize(
    ("cores", "bias", "message"),
    [
        ([], None, "there are no cores, expected at least 1"),
        ([CORES[0], CORES[2]], None, "cores.1 has left rank 8, expected 6"),
        (CORES[:2], None, "cores.1 has right rank 8, expected 1"),
        (CORES[1:], None, "cores.0 has left rank 6, expected 1"),
        ([CORES[0][0], *CORES[1:]], None, "cores.0 has shape [5, 4, 6], expected 4 axes"),
        ([*CORES[:2], CORES[2][:, :0]], None, "cores.2 has shape [8, 0, 8, 1], expected every size to be at least 1"),
        ([*CORES[:2], CORES[2].half()], None, "cores.2 has dtype float16, expected float32"),
        ([core.int() for core in CORES], None, "cores.0 has dtype Int, expected float32"),
        (CORES, BIAS[1:], "bias has shape [119], expected [120]"),
        (CORES, BIAS.double(), "bias has dtype float64, expected float32"),
    ],
)
def test_bad_weights(cores, bias, message):
    for use in (
        lambda: ttfuse.tt_linear(X, cores, bias),
        lambda: ttfuse.tt_linear(X.clone().requires_grad_(), cores, bias),
        lambda: ttfuse.TTLinear.from_cores(cores, bias),
        lambda: ttfuse.FrozenTTLinear(cores, bias),
    ):
        with raises(message):
            use()


def test_a_good_call_does_not_excuse_the_next(make_layer):
    layer, residual = make_layer(CORES, BIAS), torch.zeros(2, OUT_FEATURES)
    layer(X, 2, residual=residual)
    with raises("residual has shape [1, 120], expected [2, 120]"):
        layer(X, 2, residual=residual[:1])
    layer(X, 2)
    with raises("the active rank is 0"):
        layer(X, 0)


def test_mixed_devices(gpu, make_layer):
    layer = make_layer(CORES, BIAS)
    with raises("x is on cuda:0, expected cpu"):
        layer(X.to(gpu))
    with raises("x is on cpu, expected cuda:0"):
        layer.to(gpu)(X)
    residual = layer(X.to(gpu), residual=layer(X.to(gpu)))
    with raises("residual is on cpu, expected cuda:0"):
        layer(X.to(gpu), residual=residual.cpu())


def test_a_meta_layer_refuses_real_input(make_layer):
    with raises("x is on cpu, expected meta"):
        make_layer(CORES).to("meta")(X)


def test_bad_declared_ranks(make_layer):
    layer = make_layer(CORES, BIAS)
    with raises("the declared ranks are [0, 4], expected each to be at least 1"):
        layer.ranks = [4, 0]
    with raises("ranks has dtype torch.float32 and shape [1], expected a list of integers"):
        layer.load_state_dict(layer.state_dict() | {"ranks": torch.ones(1)})


def test_modes_must_multiply_to_the_width():
    with pytest.raises(RuntimeError, match=r"\[8, 8\].*96"):
        ttfuse.TTLinear(96, 120, in_modes=(8, 8))


def test_the_frozen_operator_checks_its_state():
    resident, spec = ttfuse.FrozenTTLinear(CORES).resident, torch.ops.ttfuse.spec_of(CORES, None, [])
    with raises("resident has 100 bytes, expected at least"):
        torch.ops.ttfuse.frozen_linear(X, resident[:100], spec, 1, None, 0, None)
    with raises("expected the integers of a frozen layer"):
        torch.ops.ttfuse.frozen_linear(X, resident, spec[:-1], 1, None, 0, None)
