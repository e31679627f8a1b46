"""An active rank that is a tensor."""

import io
import pickle

import pytest
import torch

import ttfuse
from reference import IN_FEATURES, OUT_FEATURES, assert_close, exact, linear, random_weights

PER_TOKEN = [[1, 3, 8, 0], [99, -5, 4, 3]]


@pytest.fixture(params=["unfrozen", "frozen", "training"])
def make_layer(request):
    def make(cores, bias=None, ranks=()):
        layer = ttfuse.TTLinear.from_cores(cores, bias, ranks).requires_grad_(request.param == "training")
        return layer.freeze(device_ranks=True) if request.param == "frozen" else layer

    return make


def int32(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def expected_rows(x, cores, bias, rank, declared=()):
    by_token = (rank.reshape(()) if rank.numel() == 1 else rank).expand(x.shape[:-1]).flatten().tolist()
    rows = [
        linear(row, cores, bias, value)
        if value >= 1 and min(value, 8) in (declared or range(9))
        else torch.full([OUT_FEATURES], torch.nan)
        for row, value in zip(x.reshape(-1, IN_FEATURES), by_token, strict=True)
    ]
    return torch.stack(rows).reshape(*x.shape[:-1], OUT_FEATURES)


def assert_rows(found, expected):
    assert torch.equal(found.isnan().cpu(), expected.isnan())
    assert_close(found.nan_to_num(), expected.nan_to_num())


@pytest.mark.parametrize("declared", [(), (3, 8)])
def test_each_token_gets_its_rank_or_nan(device, make_layer, weights, declared):
    layer = make_layer(*weights, declared)
    x, residual = torch.randn(2, 4, IN_FEATURES, device=device), torch.randn(2, 4, OUT_FEATURES, device=device)
    strided = int32(PER_TOKEN, device).T.contiguous().T
    for rank in [*(int32(values, device) for values in (3, [0], [[[[4]]]], [99], PER_TOKEN)), strided]:
        expected = (expected_rows(x, *weights, rank, declared) + exact(residual)).relu()
        assert_rows(layer(x, rank, activation="relu", residual=residual), expected)
    assert layer(x[:0], strided[:0]).shape == (0, 4, OUT_FEATURES)


@pytest.mark.parametrize("values", [[3], PER_TOKEN])
def test_gradients_leave_out_refused_rows(device, make_layer, weights, values):
    layer, rank = make_layer(*weights, (1, 3, 8)), int32(values, device)
    x = torch.randn(2, 4, IN_FEATURES, device=device, requires_grad=True)
    leaves = [x, *(parameter for parameter in layer.parameters() if parameter.requires_grad)]
    results = layer(x, rank), expected_rows(x, *layer._weights(), rank, layer.ranks)
    for found, expected in zip(*(torch.autograd.grad(y.nansum(), leaves) for y in results), strict=True):
        assert_close(found, exact(expected))


@pytest.mark.parametrize("values", [[3], PER_TOKEN])
def test_tracing_does_not_read_the_ranks(make_layer, values):
    weights = random_weights()
    layer, x, rank = make_layer(*weights, (3, 8)), torch.randn(2, 4, IN_FEATURES), int32(values)
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x, torch.full_like(rank, 8))), file)
    torch.compiler.reset()
    for traced in (
        torch.export.load(io.BytesIO(file.getvalue())).module(),
        torch.compile(layer, backend="aot_eager", fullgraph=True),
    ):
        assert_rows(traced(x, rank), expected_rows(x, *weights, rank, (3, 8)))


def test_the_preparation_survives_pickling_and_conversion(device):
    cores, bias = random_weights(dtype=torch.bfloat16)
    frozen = ttfuse.FrozenTTLinear(cores, bias, device_ranks=True, max_resident_bytes=2**22, max_workspace_bytes=0)
    frozen, rank = pickle.loads(pickle.dumps(frozen)), int32(PER_TOKEN, device)
    for dtype in (torch.float64, torch.float32, torch.bfloat16):
        x = torch.randn(2, 4, IN_FEATURES).to(device, dtype)
        assert_rows(frozen.to(device, dtype)(x, rank), expected_rows(x, cores, bias, rank))
    assert "device-side ranks" in frozen.plan(8, rank)
    assert "workspace      0 bytes" in frozen.plan(8, rank)


@pytest.mark.parametrize("shape", [(1,), (40,)])
def test_one_cuda_graph_serves_every_rank(gpu, make_layer, shape):
    weights = random_weights(dtype=torch.bfloat16, device=gpu)
    layer = make_layer(*weights, (2, 3, 8))
    x = torch.randn(40, IN_FEATURES).to(gpu, torch.bfloat16)
    rank = torch.ones(shape, dtype=torch.int32, device=gpu)
    layer(x, rank)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        y = layer(x, rank)
    for low in (1, 2, 8):
        rank.random_(low, low + 2)
        graph.replay()
        assert_rows(y, expected_rows(x, *weights, rank, layer.ranks))


@pytest.mark.parametrize("values", [None, [3], PER_TOKEN])
def test_a_training_step_can_be_captured_and_compiled(gpu, values):
    layer = ttfuse.TTLinear.from_cores(*random_weights(device=gpu))
    x, rank = torch.randn(2, 4, IN_FEATURES, device=gpu), None if values is None else int32(values, gpu)

    def step(forward):
        return torch.autograd.grad(forward(x, rank).nansum(), list(layer.parameters()))

    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        step(layer)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        captured = step(layer)
    x.normal_()
    graph.replay()
    torch.compiler.reset()
    for gradients in (captured, step(torch.compile(layer, backend="aot_eager", fullgraph=True))):
        for found, expected in zip(gradients, step(layer), strict=True):
            assert_close(found, exact(expected))


@pytest.mark.parametrize(
    ("rank", "message"),
    [
        (torch.tensor(3), "active_rank has dtype Long, expected int32"),
        (int32([1] * 8), r"active_rank has shape \[8\], expected one element or \[2, 4\]"),
        (int32(3, "meta"), "is on meta, expected cpu"),
    ],
)
def test_a_wrong_tensor_is_named(make_layer, rank, message):
    with pytest.raises(RuntimeError, match=message):
        make_layer(*random_weights())(torch.randn(2, 4, IN_FEATURES), rank)


def test_a_frozen_layer_must_be_prepared():
    with pytest.raises(RuntimeError, match="not frozen with device_ranks=True"):
        ttfuse.TTLinear(8, 8).freeze()(torch.randn(8), int32(1))
    with pytest.raises(RuntimeError, match="max_resident_bytes is -1, expected None or at least 0"):
        ttfuse.TTLinear(8, 8).freeze(max_resident_bytes=-1)
