import copy

import pytest
import torch
from safetensors.torch import save_model
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM

import ttfuse
from tiny_models import CONFIGS, MLP, TOKENS, logits, tiny_model


@pytest.fixture(params=CONFIGS)
def dense(request):
    return tiny_model(request.param)


@pytest.fixture
def model(dense):
    model = copy.deepcopy(dense)
    ttfuse.replace_linears(model, MLP, max_rank=4, discard_weights=True)
    return model


def tt_layers(model):
    return {name: module for name, module in model.named_modules() if hasattr(module, "default_rank")}


@pytest.mark.parametrize("rank", [None, 2])
def test_the_model_equals_a_dense_one_with_the_same_weights(dense, model, rank):
    ttfuse.set_rank(model, rank)
    assert len(tt_layers(model)) in (4, 6)
    for name, layer in tt_layers(model).items():
        twin, weight = dense.get_submodule(name), layer.to_dense(rank or 4).detach()
        twin.weight.data, twin.bias = weight if isinstance(twin, nn.Linear) else weight.T, layer.bias
    torch.testing.assert_close(logits(model), logits(dense))
    assert ttfuse.freeze_model(model, max_resident_bytes=0) == list(tt_layers(model))
    assert not any("packed beforehand" in layer.plan(1) for layer in tt_layers(model).values())
    assert {type(layer) for layer in tt_layers(model).values()} == {ttfuse.FrozenTTLinear}
    torch.testing.assert_close(logits(model), logits(dense))


@pytest.mark.parametrize(
    ("patterns", "options", "message"),
    [
        (MLP, {}, "pass discard_weights=True"),
        ([MLP, "*.mpl.*"], {"discard_weights": True}, r"'\*.mpl.\*' matches no nn.Linear or Conv1D"),
        ([], {"discard_weights": True}, "there is no pattern"),
        ("*", {"discard_weights": True}, "'lm_head' shares its weight"),
        (MLP, {"discard_weights": True, "in_modes": (4, 8)}, "layer 'transformer.h.0.mlp.c_proj'"),
    ],
)
def test_a_refused_replacement_changes_nothing(patterns, options, message):
    model = tiny_model("gpt2")
    with pytest.raises((ValueError, RuntimeError), match=message):
        ttfuse.replace_linears(model, patterns, **options)
    assert not tt_layers(model)


def test_meta_weights_need_no_consent_and_a_shared_layer_stays_shared():
    layer = nn.Linear(16, 16, bias=False, device="meta", dtype=torch.bfloat16)
    model = nn.Sequential(layer, layer)
    assert ttfuse.replace_linears(model, "0") == ["0"]
    assert model[0] is model[1]
    assert (model[0].cores[0].is_meta, model[0].cores[0].dtype, model[0].bias) == (True, torch.bfloat16, None)


def test_ranks_by_pattern(model):
    ttfuse.set_rank(model, {"*": 1, "*.1.*": 3})
    expected = [3 if ".1." in name else 1 for name in tt_layers(model)]
    last_name, last = tt_layers(model).popitem()
    last.ranks = [3, 4]
    with pytest.raises(RuntimeError, match=rf"{last_name}.*declared ranks \[3, 4\]"):
        ttfuse.set_rank(model, 2)
    with pytest.raises(ValueError, match="matches no TT layer"):
        ttfuse.set_rank(model, {"*": 4, "lm_head": 2})
    assert [layer.default_rank for layer in tt_layers(model).values()] == expected


class WrittenShapes(TorchFunctionMode):
    """The shapes of the tensors in real memory that any function but `empty` returns."""

    def __init__(self):
        self.shapes = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and not result.is_meta and function is not torch.empty:
            self.shapes.add(result.shape)
        return result


@pytest.mark.parametrize(("frozen", "dtype", "shard"), [(False, torch.float32, "1GB"), (True, torch.bfloat16, "20KB")])
def test_save_pretrained_and_load(dense, model, tmp_path, frozen, dtype, shard):
    for parameter in model.parameters():
        parameter.data = parameter.data.to(dtype)
    for layer in tt_layers(model).values():
        layer.ranks = [2, 4]
    if frozen:
        ttfuse.freeze_model(model)
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(tmp_path, max_shard_size=shard)
    with WrittenShapes() as written:
        loaded = ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path)
    assert written.shapes
    assert not written.shapes & {dense.get_submodule(name).weight.shape for name in tt_layers(model)}
    assert {layer.ranks for layer in tt_layers(loaded).values()} == {(2, 4)}
    assert (loaded.lm_head.weight is loaded.get_input_embeddings().weight) == model.config.tie_word_embeddings
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    torch.testing.assert_close(logits(loaded), logits(model))
    assert torch.equal(loaded.generate(TOKENS), model.generate(TOKENS))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(16, 8)), r"layer '0': W has shape \[32, 16\], but the model's has \[8, 16\]"),
        (lambda: nn.Sequential(), "layer '0': the model has no module of that name"),
        (lambda: nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 2)), 'Missing key.*"1.weight"'),
    ],
)
def test_a_file_of_another_model(tmp_path, build, message):
    save_model(nn.Sequential(ttfuse.TTLinear(16, 32)), tmp_path / "file")
    with pytest.raises(RuntimeError, match=message):
        ttfuse.load_model(build, tmp_path / "file")
    assert not nn.Linear(2, 2).weight.is_meta
