"""The frozen layer's state."""

import copy
import io
import pickle

import pytest
import torch

import ttfuse
from reference import IN_FEATURES, assert_linear, random_weights


def test_is_a_snapshot(device, weights):
    layer = ttfuse.TTLinear.from_cores(*weights)
    frozen = layer.freeze()
    for tensor in [*layer.state_dict().values(), *frozen.state_dict().values()]:
        tensor.zero_()
    x = torch.randn(3, IN_FEATURES, device=device)
    assert_linear(frozen(x), x, *weights)
    assert_linear(frozen.unfreeze()(x), x, *weights)
    assert list(frozen.parameters()) == []
    assert [buffer.dtype for buffer in frozen.buffers()] == [torch.uint8]


def test_calls_of_one_shape_may_differ_in_strides(device, make_layer, weights):
    layer, wide = make_layer(*weights), torch.randn(3, 2 * IN_FEATURES, device=device)
    for x in (wide[:, :IN_FEATURES], wide[:, IN_FEATURES:].clone(), wide[:, ::2], wide[:, IN_FEATURES:]):
        assert_linear(layer(x), x, *weights)


def test_is_far_smaller_than_dense(device):
    frozen = ttfuse.TTLinear(4096, 4096, 16, (8, 8, 64), (8, 8, 64), device=device, dtype=torch.bfloat16).freeze()
    assert frozen.resident.nbytes <= 4096 * 4096 * 2 / 8
    assert "for 256 tokens at rank 4" in frozen.plan(256, 4)
    assert f" {frozen.resident.nbytes} bytes" in frozen.plan(1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_are_independent(device, make_layer, weights, duplicate):
    layer = make_layer(*weights, [2, 8])
    twin = duplicate(layer)
    layer.load_state_dict(make_layer(*random_weights()).state_dict())
    x = torch.randn(3, IN_FEATURES, device=device)
    assert twin.ranks == (2, 8)
    assert_linear(twin(x, 2), x, *weights, 2)


def test_conversions_repack(device):
    cores, bias = random_weights()
    frozen = ttfuse.FrozenTTLinear(cores, bias)
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        cores, bias = [core.to(dtype) for core in cores], bias.to(dtype)
        x = torch.randn(3, IN_FEATURES).to(device, dtype)
        assert_linear(frozen.to(device, dtype)(x), x, cores, bias)
        if dtype != torch.float64:
            assert frozen.plan(3) == ttfuse.FrozenTTLinear([core.to(device) for core in cores], bias.to(x)).plan(3)


def test_loading_repacks_in_place(device, weights):
    frozen = ttfuse.FrozenTTLinear(*random_weights(device=device))
    address = frozen.resident.data_ptr()
    frozen.load_state_dict(ttfuse.TTLinear.from_cores(*weights).state_dict())
    x = torch.randn(3, IN_FEATURES, device=device)
    assert_linear(frozen(x), x, *weights)
    assert frozen.resident.data_ptr() == address


def test_a_pickle_loads_on_another_device(gpu):
    cores, bias = random_weights(dtype=torch.bfloat16)
    file = io.BytesIO()
    torch.save(ttfuse.FrozenTTLinear(cores, bias), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=gpu, weights_only=False)
    x = torch.randn(3, IN_FEATURES).to(gpu, torch.bfloat16)
    assert_linear(loaded(x), x, cores, bias)


def test_a_pickle_from_another_release_is_packed_again():
    frozen = ttfuse.FrozenTTLinear(*random_weights())
    plan, engine_id = frozen.plan(3), frozen._engine_id
    frozen._engine_id ^= 1
    loaded = pickle.loads(pickle.dumps(frozen))
    assert (loaded.plan(3), loaded._engine_id) == (plan, engine_id)


def test_bytes_from_elsewhere_run_from_their_cores(device):
    cores, bias = random_weights(dtype=torch.bfloat16)
    spec = torch.ops.ttfuse.spec_of(cores, bias, [])
    resident = ttfuse.FrozenTTLinear(cores, bias).resident.to(device)
    _, engine_id = torch.ops.ttfuse.resident_layout(resident, spec)
    x = torch.randn(40, IN_FEATURES).to(device, torch.bfloat16)

    weight_bytes = sum(-(-tensor.nbytes // 256) * 256 for tensor in [*cores, bias])
    other_packs = torch.cat([resident[:weight_bytes], resident.new_full([1000], 255)])
    misaligned = torch.cat([resident[:8], resident])[8:]
    for held, packed_by in [(other_packs, engine_id ^ 1), (misaligned, engine_id)]:
        assert_linear(torch.ops.ttfuse.frozen_linear(x, held, spec, packed_by, 4, 0, None), x, cores, bias, 4)


@pytest.mark.parametrize("tokens", [2, 300])
def test_a_cuda_graph_follows_x_and_loaded_weights(gpu, make_layer, tokens):
    first, second = (random_weights((8, 4, 16), (4, 8, 16), (6, 8), torch.bfloat16, gpu) for _ in range(2))
    layer = make_layer(*first)
    x = torch.zeros(tokens, 512, dtype=torch.bfloat16, device=gpu)
    layer(x, 4)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        y = layer(x, 4)
    for weights in (first, second):
        layer.load_state_dict(make_layer(*weights).state_dict())
        x.normal_()
        graph.replay()
        assert_linear(y, x, *weights, 4)
