"""The PyTorch adapter on an outside library, and on the TT operator."""

import subprocess

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import plugin_host
import ttfuse
from reference import IN_FEATURES, OUT_FEATURES, assert_close, assert_linear, linear, random_weights
from ttfuse._tt_operator import codes_of

TEST_OPERATORS = plugin_host.BUILD / "lib/libtest_operators.so"
tt = torch.ops.tensorrt_llm.QTensorFormerPlugin_TRT
prepare = torch.ops.tensorrt_llm.QTensorFormerPlugin_TRT_prepare
SHAPE = {"in_modes": [4, 3, 8], "out_modes": [5, 4, 6], "max_tt_rank": 8, "bonds": [6, 8]}


def flat(cores):
    return torch.cat([core.flatten() for core in cores])


@pytest.fixture(scope="module")
def outside():
    assert ttfuse.load_operators(TEST_OPERATORS) == ["kit_test::formulas", "kit_test::echo"]
    return torch.ops.kit_test


def test_a_second_registration_is_an_error(outside):
    with pytest.raises(RuntimeError, match="kit_test::formulas is already registered"):
        ttfuse.load_operators(TEST_OPERATORS)
    assert outside.formulas(torch.ones(1, 1))[1].shape == (1, 1, 1, 0)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(RuntimeError, match=r"cannot load the operator library .*absent\.so"):
        ttfuse.load_operators(tmp_path / "absent.so")
    with pytest.raises(RuntimeError, match="has no operators"):
        ttfuse.load_operators(plugin_host.BUILD / "lib/libttfuse.so")


def test_traced_sizes_follow_every_formula(outside):
    def sizes(x):
        return [size for output in outside.formulas(x) for size in output.shape]

    traced = make_fx(sizes, tracing_mode="symbolic")(torch.ones(5, 3))
    nodes = [node for node in traced.graph.nodes if "val" in node.meta]
    a, b = (size.node.expr for size in nodes[0].meta["val"].shape)
    formulas = [size.node._expr for output in nodes[1].meta["val"] for size in output.shape]
    for m, n in [(7, 2), (3, 3), (2, 5), (6, 3)]:
        expected = [m + n, 20 - m, m * n, m // n, -(-m // n), min(m, n), max(m, n), m == n, m < n]
        assert sizes(torch.ones(m, n)) == expected
        assert [formula.subs({a: m, b: n}) for formula in formulas] == [int(size) for size in expected]


def test_every_type_of_attribute_arrives(outside):
    x = torch.zeros(2)
    assert outside.echo(x).tolist() == [-3, 2, *b'a"', 4, 5, 1, 0.5]
    assert outside.echo(x, 1, reals=[], text="b", integers=[9]).tolist() == [1, 2, *b"b", 9]
    assert x.tolist() == [2, 0]
    torch.library.opcheck(outside.echo.default, (x,), {"text": "xyz"})


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("core_dtype", [None, torch.float64])
def test_the_tt_operator_serves_every_rank_from_one_state(device, dtype, core_dtype):
    cores, bias = random_weights(dtype=core_dtype or dtype)
    x = torch.randn(2, 5, IN_FEATURES).to(device, dtype)
    state = prepare(x, None, flat(cores), bias, **SHAPE)
    for rank in (1, 3, 8, 100):
        assert_linear(tt(x, None, *state, **SHAPE, active_rank=rank), x, cores, bias, rank)
    assert_close(tt(x, None, *state, **SHAPE, activation="relu"), linear(x, cores, bias).relu())


def test_the_tt_operator_takes_ranks_as_an_input(device, weights):
    cores, _ = weights
    x, ranks = torch.randn(4, IN_FEATURES, device=device), torch.tensor([2, 8, 0, 5], dtype=torch.int32, device=device)
    state = prepare(x, ranks, flat(cores), None, **SHAPE)
    assert_linear(tt(x, ranks[:1], *state, **SHAPE), x, cores, None, 2)
    y = tt(x, ranks, *state, **SHAPE)
    assert y[2].isnan().all()
    for row in (0, 1, 3):
        assert_linear(y[row], x[row], cores, None, int(ranks[row]))


def test_the_tt_operator_takes_a_residual_and_strided_rows(device, weights):
    cores, bias = weights
    x, residual = torch.randn(5, 200, device=device)[:, :IN_FEATURES], torch.randn(OUT_FEATURES, 5, device=device).T
    arguments = (x, None, *prepare(x, None, flat(cores), bias, **SHAPE))
    assert_close(tt(*arguments, **SHAPE, residual=residual), linear(x, cores, bias) + residual.cpu())
    torch.library.opcheck(tt.default, arguments, {**SHAPE, "residual": residual})
    with pytest.raises(RuntimeError, match=r"residual has shape \[4, 120\], expected \[5, 120\]"):
        tt(*arguments, **SHAPE, residual=residual[1:])


@pytest.mark.parametrize("format", ["fp8-e5m2", "nvfp4"])
def test_the_tt_operator_takes_quantised_cores(device, format):
    layer, x = ttfuse.TTLinear.from_cores(*random_weights()), torch.randn(3, IN_FEATURES, device=device)
    quantized = ttfuse.quantize(layer, format).state_dict
    layer.load_state_dict(quantized)
    codes, quantization = codes_of(quantized)
    state = prepare(x, None, bias=None, **codes, **SHAPE, quantization=quantization)
    assert_linear(tt(x, None, *state, **SHAPE, quantization=quantization), x, layer.cores)


def test_a_frozen_layer_s_bytes_are_the_tt_operator_s_state(device, weights):
    cores, bias = weights
    frozen, x = ttfuse.FrozenTTLinear(cores, bias), torch.randn(3, IN_FEATURES, device=device)
    _, key = prepare(x, None, flat(cores), bias, **SHAPE)
    assert torch.equal(
        tt(x, None, frozen.resident, key, **SHAPE, active_rank=4, max_workspace_bytes=2**40), frozen(x, 4)
    )


def test_a_state_may_lie_at_any_address(device, weights):
    x = torch.randn(3, IN_FEATURES, device=device)
    state, key = prepare(x, None, flat(weights[0]), weights[1], **SHAPE)
    assert_linear(tt(x, None, torch.cat([state[:8], state])[8:], key, **SHAPE), x, *weights)


def test_the_tt_operator_passes_opcheck(device, weights):
    x = torch.randn(3, IN_FEATURES, device=device)
    torch.library.opcheck(tt.default, (x, None, *prepare(x, None, flat(weights[0]), weights[1], **SHAPE)), SHAPE)


def test_the_tt_operator_refuses_another_state(device, weights):
    x = torch.randn(3, IN_FEATURES, device=device)
    state, key = prepare(x, None, flat(weights[0]), weights[1], **SHAPE)
    for arguments in [
        (x.half(), None, state, key),
        (x, None, state[:-1], key),
        (x, None, state, [key[0] + 1, *key[1:]]),
    ]:
        with pytest.raises(RuntimeError, match="state is not what prepare returns"):
            tt(*arguments, **SHAPE)
    with pytest.raises(RuntimeError, match="state_key is"):
        tt(x, None, state, key[:-1], **SHAPE)
    with pytest.raises(RuntimeError, match="expected one device"):
        tt(x.to("meta"), None, state, key, **SHAPE)
    with FakeTensorMode() as mode, pytest.raises(RuntimeError, match=r"x has shape \[3, 5\], but input modes"):
        tt(torch.empty(3, 5, device=device), None, mode.from_tensor(state), key, **SHAPE)


def test_a_runner_s_tactics_serve_every_token_count(device, weights, make_layer):
    cores, bias = weights
    runner = ttfuse.TacticRunner(make_layer(cores, bias), active_rank=3)
    x = torch.randn(300, IN_FEATURES, device=device)
    tactics = runner.get_valid_tactics([x[:16]], None)
    assert tactics[0] == -1
    assert len(set(tactics)) == len(tactics) > 1
    for tactic in tactics:
        for tokens in (1, 11, 16, 300):
            assert_linear(runner([x[:tokens]], tactic=tactic), x[:tokens], cores, bias, 3)
    assert hash(runner) == hash(ttfuse.TacticRunner(make_layer(*random_weights(device=device)), 3))
    assert runner.unique_id() != ttfuse.TacticRunner(make_layer(cores, bias), 4).unique_id()


def test_an_outside_project_builds_against_the_installed_package(tmp_path):
    source, prefix = plugin_host.BUILD.parent / "examples/own_operator", tmp_path / "prefix"
    for step in [
        ["--install", plugin_host.BUILD, "--prefix", prefix],
        ["-S", source, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", tmp_path],
    ]:
        subprocess.run(["cmake", *step], check=True)
    assert ttfuse.load_operators(tmp_path / "libacme.so") == ["acme::window_mean"]
    x = torch.randn(3, 11)
    expected = torch.nn.functional.avg_pool1d(x, 4, ceil_mode=True)
    torch.testing.assert_close(torch.ops.acme.window_mean(x, 4), expected)
    torch.library.opcheck(torch.ops.acme.window_mean.default, (x, 4))
    if plugin_host.HOST.exists():
        engine = plugin_host.Engine(tmp_path / "engine", ("acme", "window_mean", "1"), library=tmp_path / "libacme.so")
        engine.build({"window": 4}, [[x], [x[:, :5]]])
        torch.testing.assert_close(engine.run()[0][0][0], expected)
