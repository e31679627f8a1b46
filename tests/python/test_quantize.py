import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import ttfuse
from reference import assert_linear, dense, random_weights, relative_error
from tiny_models import MLP, logits, tiny_model

# The relative error of one core of normal values is below this.
CORE_ERRORS = {"fp8-e4m3": 0.032, "fp8-e5m2": 0.064, "int8": 0.007, "nvfp4": 0.11}
each_format = pytest.mark.parametrize("format", CORE_ERRORS)


def state_of(cores):
    return {f"cores.{k}": core for k, core in enumerate(cores)}


def loaded_cores(state):
    plain = ttfuse.dequantize(state)
    return [plain[f"cores.{k}"] for k in range(sum(key.startswith("cores.") for key in plain))]


@settings(max_examples=40)
@given(data=st.data(), count=st.integers(1, 4), format=st.sampled_from(list(CORE_ERRORS)))
def test_the_reported_error_is_that_of_the_loaded_layer(data, count, format):
    def sizes(choices, length):
        return data.draw(st.lists(st.sampled_from(choices), min_size=length, max_size=length))

    dtype = data.draw(st.sampled_from([torch.float64, torch.float32, torch.float16, torch.bfloat16]))
    bonds = sizes([1, 2, 5, 9], count - 1)
    cores, _ = random_weights(sizes([1, 3, 4], count), sizes([1, 2, 7], count), bonds, dtype)
    state, errors = ttfuse.quantize(state_of(cores), format)
    decoded = loaded_cores(state)
    assert [(core.shape, core.dtype) for core in decoded] == [(core.shape, dtype) for core in cores]
    assert max(errors[""]) == max(bonds, default=1)
    for rank, error in errors[""].items():
        assert error == pytest.approx(relative_error(dense(decoded, rank), dense(cores, rank)), abs=1e-6)


@each_format
@pytest.mark.parametrize("gauge", [(1, 1), (0, 1), (1, 0), (2, -1)])
def test_small_trailing_terms_survive_however_their_scale_is_spread(format, gauge):
    cores, _ = random_weights((16, 8, 16), (16, 8, 16), (12, 12))
    decay = torch.logspace(0, -6, 12)
    for k in range(2):
        cores[k] = cores[k] * decay ** gauge[0]
        cores[k + 1] = cores[k + 1] * (decay ** gauge[1])[:, None, None, None]
    for found, core in zip(loaded_cores(ttfuse.quantize(state_of(cores), format).state_dict), cores, strict=True):
        errors = (found - core).double().norm(dim=(1, 2)) / core.double().norm(dim=(1, 2))
        assert errors.mean() < CORE_ERRORS[format]
        assert errors.max() < 1.5 * CORE_ERRORS[format]


@each_format
def test_zeros_and_the_edges_of_a_type(format):
    cores, _ = random_weights(dtype=torch.float16)
    cores[0] = (cores[0].float() * 1e6).clamp(-65504, 65504).half()
    cores[1][:, :, :, 5:] = 0
    state, errors = ttfuse.quantize(state_of(cores), format)
    assert all(core.isfinite().all() for core in loaded_cores(state))
    assert not loaded_cores(state)[1][:, :, :, 5:].any()
    assert errors[""][8] < 2 * CORE_ERRORS[format]
    assert set(ttfuse.quantize(state_of([core * 0 for core in cores]), format).errors[""].values()) == {0}


@each_format
def test_a_layer_loads_it_and_runs_at_every_rank(make_layer, weights, device, format, tmp_path):
    cores, bias = weights
    save_file(ttfuse.quantize(make_layer(cores, bias), format).state_dict, path := tmp_path / "layer.safetensors")
    layer = make_layer(*random_weights(device=device))
    layer.load_state_dict(state := load_file(path))
    assert "quantization" in state
    x = torch.randn(5, 96, device=device)
    for rank in range(1, 9):
        assert_linear(layer(x, rank), x, loaded_cores(state), bias, rank)
    assert relative_error(layer.to_dense(), dense(cores)) < 2 * CORE_ERRORS[format]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_whole_model(kind, tmp_path):
    model = tiny_model(kind)
    ttfuse.replace_linears(model, MLP, max_rank=4, discard_weights=True)
    model.save_pretrained(tmp_path)
    before = load_file(path := tmp_path / "model.safetensors")
    state, errors = ttfuse.quantize(path, "int8")
    assert set(errors) == {name for name, module in model.named_modules() if isinstance(module, ttfuse.TTLinear)}
    assert all(torch.equal(state[key], tensor) for key, tensor in before.items() if ".cores." not in key)
    save_file({key: tensor.clone() for key, tensor in state.items()}, path)
    loaded = ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path)
    assert 0 < relative_error(logits(loaded), logits(model)) < sum(by_rank[4] for by_rank in errors.values())
    model.load_state_dict(state, strict=False)
    assert torch.equal(logits(loaded), logits(model))


def test_declared_ranks_are_kept_and_reported(weights):
    layer = ttfuse.TTLinear.from_cores(*weights, ranks=[3, 8])
    state, errors = ttfuse.quantize(layer, "nvfp4")
    assert list(errors[""]) == [3, 8]
    layer.ranks = ()
    layer.load_state_dict(state)
    assert layer.ranks == (3, 8)


def test_the_layout_is_as_documented():
    core = torch.randn(3, 5, 2, 4)
    state = ttfuse.quantize(state_of([torch.randn(1, 2, 2, 3), core, torch.randn(4, 2, 2, 1)]), "int8").state_dict
    assert state["quantization"].tolist() == [1, 2, 0, 1, 2, 2, 3, 3, 5, 2, 4, 4, 2, 2, 1]
    values = state["cores.1"].float() * state["cores.1.block_scales"].float().repeat_interleave(32)
    left, right = state["cores.1.bond_scales"].split([3, 4])
    decoded = torch.einsum("aboi,a,b->aoib", values[:120].view(3, 4, 5, 2), left, right)
    torch.testing.assert_close(loaded_cores(state)[1], decoded)


def test_bad_input():
    state = state_of(random_weights()[0])
    with pytest.raises(RuntimeError, match='the format is "fp4", expected one of fp8-e4m3, fp8-e5m2, int8, nvfp4'):
        ttfuse.quantize(state, "fp4")
    with pytest.raises(RuntimeError, match="it has no layer"):
        ttfuse.quantize(torch.nn.Linear(4, 4), "int8")
    quantized = ttfuse.quantize(state, "int8").state_dict
    with pytest.raises(RuntimeError, match=r'"cores\.0\.block_scales" is BF16 of shape'):
        ttfuse.dequantize({key: t.bfloat16() if t.is_floating_point() else t for key, t in quantized.items()})
    state["cores.1"][0, 0, 1, 0] = torch.nan
    with pytest.raises(RuntimeError, match=r'"cores\.1" holds NaN at element 8'):
        ttfuse.quantize(state, "int8")
