import json
import runpy
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, snapshot_download
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel, AutoModelForCausalLM

import ttfuse
from reference import linear_of, relative_error
from tiny_models import MLP, TOKENS, logits, tiny_model
from ttfuse import TTLinear

REPO = Path(__file__).parents[2]


def uneven_inputs(rows, features):
    """Most of their variance is in a few directions, as a trained model's is."""
    return torch.randn(rows, features) / torch.arange(1, features + 1) @ torch.randn(features, features)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_from_linear_finds_known_cores(device, dtype, bound):
    known = TTLinear(120, 96, 3, (4, 6, 5), (4, 4, 6), device=device)
    linear = linear_of(known.to_dense().to(dtype))
    layer = TTLinear.from_linear(linear)
    assert (layer.cores[0].dtype, layer.cores[0].device) == (dtype, linear.weight.device)
    assert sum(core.numel() for core in layer.cores) <= 1.25 * sum(core.numel() for core in known.cores)
    assert relative_error(layer.to_dense().float(), linear.weight.float()) < bound
    assert torch.equal(layer.bias, linear.bias)


def test_from_linear_never_ruins_a_layer_unasked():
    with pytest.raises(ValueError, match="no smaller layer is within the default max_error"):
        TTLinear.from_linear(nn.Linear(64, 64))
    with pytest.raises(TypeError, match="Embedding"):
        TTLinear.from_linear(nn.Embedding(64, 64))
    with pytest.raises(ValueError, match="expected 64 columns"):
        TTLinear.from_linear(nn.Linear(64, 64), inputs=torch.ones(3, 5))


@pytest.mark.parametrize("modes", [(None, None), ((8, 8), (8, 12)), ((4, 4, 4), (4, 4, 6))])
def test_fitting_lowers_the_error_of_outputs(modes):
    linear = nn.Linear(64, 96, bias=False)
    calibration, unseen = uneven_inputs(2000, 64).chunk(2)
    plain, fitted = (TTLinear.from_linear(linear, 8, *modes, inputs=inputs) for inputs in (None, calibration))
    assert relative_error(fitted(unseen), linear(unseen)) < 0.8 * relative_error(plain(unseen), linear(unseen))


def test_rounding_makes_a_copy_with_no_declared_ranks():
    layer = TTLinear(64, 64, 8, (4, 4, 4), (4, 4, 4))
    layer.ranks = (2, 8)
    regauged = layer.rounded()
    assert (layer.ranks, regauged.ranks) == ((2, 8), ())
    assert relative_error(regauged.to_dense(), layer.to_dense()) < 1e-5
    assert relative_error(regauged.to_dense(2), layer.to_dense()) < relative_error(layer.to_dense(2), layer.to_dense())
    assert layer.rounded(3).bonds == (3, 3)
    with pytest.raises(ValueError, match=r"max_error=0\.01, max_rank=1"):
        layer.rounded(1, max_error=0.01)


def test_by_default_only_harmless_layers_are_replaced():
    model = tiny_model("gpt2")
    model.transformer.h[0].mlp.c_fc.weight.data = TTLinear(32, 128, 2).to_dense().detach().T.contiguous()
    before = logits(model)
    report = ttfuse.compress_model(model)
    assert [layer.name for layer in report.layers if not layer.reason] == ["transformer.h.0.mlp.c_fc"]
    assert "dense: its weight is tied" in str(report)
    assert "dense: no smaller layer has an error within 0.05" in str(report)
    torch.testing.assert_close(logits(model), before)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.loud, self.quiet, self.unused = (nn.Linear(48, 48) for _ in range(3))

    def forward(self, x):
        return self.loud(x) + self.quiet(x) / 10


def test_a_budget_goes_to_the_layers_that_matter(device):
    model, batch = Branches().to(device), torch.randn(500, 48).to(device)
    loud, quiet, unused = ttfuse.compress_model(model, max_size=0.3, calibration=[batch]).layers
    assert 0.9 < (loud.parameters + quiet.parameters) / (0.3 * 2 * 48 * 48) <= 1
    assert loud.parameters > 3 * quiet.parameters
    assert unused.reason == "no calibration batch reached it"
    assert model.training


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_size": 50, "calibration": [TOKENS]}, "the size is 50"),
        ({"max_rank": 0}, "the rank is 0"),
        ({"calibration": []}, "no calibration batch"),
    ],
)
def test_an_error_leaves_the_model_as_it_was(options, message):
    model = tiny_model("llama")
    before = str(model)
    with pytest.raises((ValueError, RuntimeError), match=message):
        ttfuse.compress_model(model, MLP, **options)
    assert str(model) == before


def run_compress(folder, output, *options):
    command = [REPO / "build/bin/ttfuse", "compress", folder, "--output", output, "--json", *options]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_folder_from_the_command_line_loads_as_the_same_model(tmp_path, kind):
    model = tiny_model(kind)
    model.save_pretrained(tmp_path / "in", max_shard_size="20KB")
    run_compress(tmp_path / "in", tmp_path / "out", "--rank", "4", "--device", "cpu")
    ttfuse.compress_model(model, max_rank=4)
    torch.testing.assert_close(logits(ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path / "out")), logits(model))
    assert type(ttfuse.load_pretrained(AutoModel, tmp_path / "out")) is type(model.base_model)


def test_a_published_file_with_no_prefix_and_an_old_buffer_loads(tmp_path):
    model = tiny_model("gpt2")
    model.transformer.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    save_file(load_file(file) | {"h.0.attn.bias": torch.ones(1, 1, 16, 16)}, file)
    torch.testing.assert_close(logits(ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path)), logits(model))


@pytest.fixture(scope="module")
def distilgpt2():
    with pytest.MonkeyPatch.context() as patch:
        # The hub's client overflows on a timeout of weeks, which is how an environment says "none".
        patch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", min(constants.HF_HUB_ETAG_TIMEOUT, 3600))
        return snapshot_download("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"])


def test_distilgpt2_is_not_ruined_by_default(distilgpt2, tmp_path):
    layers = run_compress(distilgpt2, tmp_path / "out", "--layer", "*.h.0.attn.*")["layers"]
    assert [layer["reason"] for layer in layers[:2]] == ["no smaller layer has an error within 0.05"] * 2
    loaded = ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path / "out")
    torch.testing.assert_close(logits(loaded), logits(AutoModelForCausalLM.from_pretrained(distilgpt2)))


def test_the_walk_through_on_one_layer_of_distilgpt2(distilgpt2, tmp_path, monkeypatch, capsys):
    text = tmp_path / "text"
    text.write_text(
        " ".join(f"The train left platform {k} at {k % 12} o'clock, and nobody was late." for k in range(20))
    )
    options = "--layers *.h.0.attn.c_proj --size 0.05 --steps 2 --ranks 8 --context 32 --test-windows 4 --baselines"
    paths = [str(text), str(text), "--model", distilgpt2, "--output", str(tmp_path / "out")]
    monkeypatch.setattr("sys.argv", ["example", *paths, *options.split()])
    runpy.run_path(REPO / "examples/compress_model.py", run_name="__main__")
    assert "rank 8: " in capsys.readouterr().out
    report = json.loads((tmp_path / "out/report.json").read_text())
    losses = {entry["label"]: entry for entry in report["losses"]}
    assert losses["healed, rank 8"]["size"] < losses["healed"]["size"] <= 0.05
    assert losses["fitted"]["loss"] < losses["plain TT-SVD"]["loss"]
    assert (tmp_path / "out/report.png").read_bytes().startswith(b"\x89PNG")
