"""torch.compile, torch.export and the operators' registrations."""

import io

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import ttfuse
from reference import IN_FEATURES, OUT_FEATURES, assert_close, assert_linear, exact, linear, random_weights

ops = torch.ops.ttfuse


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def test_one_compiled_graph_serves_every_token_count_and_rank(device, make_layer, weights):
    layer = make_layer(*weights)
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for tokens, rank in [(3, 2), (17, 4), (200, 7)]:
        x = torch.randn(tokens, IN_FEATURES, device=device)
        assert_linear(compiled(x, rank), x, *weights, rank)
    assert backend.frame_count == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_compiles_with_gradients_off(make_layer, mode):
    weights = random_weights()
    layer, x = make_layer(*weights), torch.randn(5, IN_FEATURES)
    torch.compiler.reset()
    with mode():
        y = torch.compile(layer, backend="aot_eager", fullgraph=True)(x)
    assert_linear(y, x, *weights)


def test_compiled_layers_pass_gradients(make_layer):
    weights = random_weights()
    compiled = torch.compile(make_layer(*weights, [3, 8]), backend="aot_eager", fullgraph=True)
    x = torch.randn(5, IN_FEATURES, requires_grad=True)
    found, expected = (torch.autograd.grad(y.square().sum(), x)[0] for y in (compiled(x, 3), linear(x, *weights, 3)))
    assert_close(found, exact(expected))


def test_one_compiled_training_step_serves_every_token_count_and_rank():
    layer = ttfuse.TTLinear.from_cores(*random_weights())
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for tokens, rank in [(3, 2), (17, 4), (200, 7)]:
        x = torch.randn(tokens, IN_FEATURES, requires_grad=True)
        results = compiled(x, rank), linear(x, layer.cores, layer.bias, rank)
        gradients = (torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]) for y in results)
        for found, expected in zip(*gradients, strict=True):
            assert_close(found, exact(expected))
    assert backend.frame_count == 1


def test_an_exported_layer_still_trains():
    layer, x = ttfuse.TTLinear.from_cores(*random_weights()), torch.randn(5, IN_FEATURES)
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    for module in (layer, loaded):
        module(x).square().sum().backward()
    for name, parameter in layer.named_parameters():
        assert torch.equal(loaded.get_parameter(name).grad, parameter.grad)


def test_compiled_layers_follow_autocast(make_layer):
    layer = make_layer(*random_weights())
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    x = torch.randn(5, IN_FEATURES)
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            torch.testing.assert_close(compiled(x), layer(x), rtol=0, atol=0)


@pytest.mark.parametrize("strict", [False, True])
def test_export_saves_one_operator_with_dynamic_tokens(make_layer, strict):
    weights = random_weights()
    example = (torch.randn(4, IN_FEATURES),)
    tokens = [{0: torch.export.Dim("tokens")}]
    program = torch.export.export(make_layer(*weights, [2, 8]), example, dynamic_shapes=tokens, strict=strict)
    assert [node.target.namespace for node in program.graph.nodes if node.op == "call_function"] == ["ttfuse"]
    file = io.BytesIO()
    torch.export.save(program, file)
    x = torch.randn(33, IN_FEATURES)
    assert_linear(torch.export.load(io.BytesIO(file.getvalue())).module()(x), x, *weights)


@pytest.mark.parametrize(
    "schema",
    [
        "ttfuse::linear(Tensor x, Tensor[] cores, Tensor? bias, int[] ranks, SymInt? rank, int activation,"
        " Tensor? residual, Tensor? device_ranks=None) -> Tensor",
        "ttfuse::frozen_linear(Tensor x, Tensor resident, int[] spec, int engine_id, SymInt? rank, int activation,"
        " Tensor? residual, Tensor? device_ranks=None) -> Tensor",
        "ttfuse::frozen_linear_with_grad(Tensor x, Tensor resident, int[] spec, int engine_id, SymInt? rank,"
        " Tensor? residual, Tensor? device_ranks) -> Tensor",
        "tensorrt_llm::QTensorFormerPlugin_TRT(Tensor x, Tensor? active_ranks, Tensor state, int[] state_key,"
        " int[] in_modes, int[] out_modes, int max_tt_rank, int active_rank=9223372036854775807, int[] bonds=[],"
        ' int[] ranks=[], str activation="none", int max_workspace_bytes=0, int max_resident_bytes=-1) -> Tensor',
    ],
    ids=lambda schema: schema.partition("(")[0],
)
def test_the_calls_in_saved_programs_keep_their_meaning(schema):
    saved = torch._C.parse_schema(schema)
    assert torch._C._get_schema(saved.name, "").is_backward_compatible_with(saved)


def test_tracing_runs_the_operator_s_checks(make_layer):
    layer = make_layer(*random_weights())
    with pytest.raises(RuntimeError, match=r"x has shape \[2, 95\], but input modes \[4, 3, 8\] need 96 columns"):
        torch.export.export(layer, (torch.ones(2, 95),))


def test_a_layer_compiles_for_tokens_that_the_data_selects(make_layer):
    layer, x = make_layer(*random_weights()), torch.randn(4, 2, IN_FEATURES)

    def routed(x):
        return layer(x[x[:, 0, 0] > 0])

    assert torch.equal(torch.compile(routed, backend="aot_eager", fullgraph=True)(x), routed(x))


@pytest.mark.parametrize("with_gradients", [True, False])
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore:`torch.jit.trace:DeprecationWarning")
def test_jit_trace_passes_its_check_and_keeps_gradients(make_layer, with_gradients):
    model = torch.nn.Sequential(ttfuse.TTLinear(8, IN_FEATURES), make_layer(*random_weights()))
    with torch.set_grad_enabled(with_gradients):
        traced = torch.jit.trace(model, torch.randn(5, 8))
    x = torch.randn(33, 8)
    found, expected = (torch.autograd.grad(module(x).square().sum(), model[0].cores[0]) for module in (traced, model))
    torch.testing.assert_close(found, expected)


def test_opcheck():
    cores, bias = random_weights()
    resident = ttfuse.FrozenTTLinear(cores, bias).resident
    spec = ops.spec_of(cores, bias, [])
    _, engine_id = ops.resident_layout(resident, spec)
    x, residual = torch.randn(2, 3, IN_FEATURES), torch.randn(2, 3, OUT_FEATURES)
    trained = [tensor.clone().requires_grad_() for tensor in (x, bias, residual, *cores)]
    for operator, arguments in [
        (ops.linear_with_grad, (trained[0], trained[3:], trained[1], [], 4, trained[2], None)),
        (ops.linear_backward, (residual, x, cores, [4], 4, None, True, True)),
        (ops.linear, (x, cores, bias, [4], 4, 1, residual)),
        (ops.frozen_linear, (x, resident, spec, engine_id, None, 2, residual)),
        (ops.frozen_linear_with_grad, (x.clone().requires_grad_(), resident, spec, engine_id, 4, residual, None)),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}
