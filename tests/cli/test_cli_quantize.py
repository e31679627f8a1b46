import re

import numpy as np
import pytest
import torch
from command_line import (
    REPO,
    assert_close,
    dense_result,
    error_of,
    json_of,
    named,
    normal,
    on_each_device,
    output_of,
    random_layer,
)
from safetensors.numpy import save_file
from safetensors.torch import load_file
from safetensors.torch import save_file as save_torch_file

# For each value of a core, block scales included.
BITS = {"fp8-e4m3": 8, "fp8-e5m2": 8, "int8": 8.25, "nvfp4": 4.5}
UP = random_layer((16, 8, 16), (8, 16, 16), (6, 5))
OTHERS = {"embedding.weight": normal(5, 3), "steps": np.arange(3), "down.quantization": normal(2)}


@pytest.fixture
def model(tmp_path):
    save_file(named("up", UP) | {"other.cores.0": normal(1, 3, 4, 1)} | OTHERS, tmp_path / "model", {"format": "pt"})
    return tmp_path / "model"


@on_each_device
@pytest.mark.parametrize("format", BITS)
def test_a_quantised_model_runs_at_every_rank_with_the_reported_error(model, tmp_path, format, device):
    report = json_of("quantize", model, "--format", format, "--output", out := tmp_path / "out")
    up = report["layers"][1]
    bond_scales_and_description = 4 * (7 + 11 + 6) + 4 * 15
    assert up["bytes_after"] == BITS[format] * up["parameters"] / 8 + bond_scales_and_description + UP["bias"].nbytes
    assert [entry["rank"] for entry in up["errors"]] == [1, 2, 4, 6]
    np.save(tmp_path / "x.npy", x := normal(256, 2048))
    for rank, error in [(entry["rank"], entry["error"]) for entry in up["errors"]] + [(3, up["error"])]:
        files = ("--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy")
        output_of("run", out, "--layer", "up", "--rank", rank, "--device", device, *files)
        expected = dense_result(UP, x, rank) - UP["bias"]
        found = np.linalg.norm(np.load(tmp_path / "y.npy") - UP["bias"] - expected) / np.linalg.norm(expected)
        assert found == pytest.approx(error, rel=0.2 if rank == 3 else 0.03)


def test_everything_else_passes_through_and_inspect_shows_the_format(model, tmp_path):
    printed = output_of("quantize", model, "--format", "nvfp4", "--layer", "up", "--output", out := tmp_path / "out")
    assert re.search(r"up +2048 -> 2048 .* KiB +\d\.\d\de-01", printed)
    before, after = load_file(model), load_file(out)
    assert all(torch.equal(after[key], before[key]) for key in before if not key.startswith("up.cores."))
    plain, quantised = json_of("inspect", model), json_of("inspect", out)
    assert [layer.pop("format") for layer in quantised["layers"]] == [None, "nvfp4"]
    assert [layer.pop("format") for layer in plain["layers"]] == [None, None]
    assert quantised == plain
    assert "nvfp4 of float32" in output_of("inspect", out)
    output_of("bench", out, "--layer", "up", "--tokens", 1, "--check")
    assert 'layer "up" is already nvfp4' in error_of(
        "quantize", out, "--format", "int8", "--output", tmp_path / "again"
    )


@pytest.mark.parametrize("format", BITS)
def test_a_file_of_the_first_version_still_opens(tmp_path, format):
    file, io = (REPO / f"tests/fixtures/ttfuse/quantized-v1{kind}.safetensors" for kind in ("", ".io"))
    output_of("run", file, "--layer", format, "--input", io, "--output", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), load_file(io)[format].numpy())


def test_a_plain_layer_may_have_a_tensor_named_quantization(tmp_path):
    save_file((layer := random_layer()) | {"quantization": normal(3)}, path := tmp_path / "layer")
    np.save(tmp_path / "x.npy", x := normal(2, 60))
    output_of("run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), dense_result(layer, x))
    assert "needs its name" in error_of("quantize", path, "--format", "int8", "--output", tmp_path / "out")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("cores.2", np.nan, "NaN"), ("cores.0", -np.inf, "an infinite value"), ("bias", np.inf, "an infinite value")],
)
def test_weights_that_are_not_finite_leave_no_output(tmp_path, key, value, message):
    layer = random_layer()
    layer[key].flat[7] = value
    save_file(named("up", layer), path := tmp_path / "layer")
    printed = error_of("quantize", path, "--format", "fp8-e4m3", "--output", tmp_path / "out")
    assert f'tensor "up.{key}" holds {message} at element 7' in printed
    assert list(tmp_path.iterdir()) == [path]


def test_bad_usage(model, tmp_path):
    before = model.read_bytes()
    assert "input" in error_of("quantize", model, "--format", "int8", "--output", model)
    assert model.read_bytes() == before
    assert "nvfp4" in error_of("quantize", model, "--format", "int4", "--output", tmp_path / "out")
    save_file(OTHERS, dense := tmp_path / "dense")
    assert "it has no layer" in error_of("quantize", dense, "--format", "int8", "--output", tmp_path / "out")


def changed(index, value):
    return lambda tensor: tensor.index_fill(0, torch.tensor(index), value)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("quantization", changed(0, 2), "layout version 2, but this release of ttfuse reads version 1"),
        ("quantization", changed(1, 9), "the format 9"),
        ("quantization", changed(2, -1), "the type -1"),
        ("quantization", changed(4, 2**10), "expected U8 of shape"),
        ("quantization", changed(6, 4), "rank"),
        ("quantization", lambda tensor: tensor[:-1], "has 14 values, expected 15 for 3 cores"),
        ("quantization", lambda tensor: tensor[:0], "expected a short list of I32"),
        ("quantization", None, '"quantization" is missing'),
        ("cores.1.block_scales", None, '"cores.1.block_scales" is missing'),
        ("cores.1.bond_scales", lambda tensor: tensor[1:], "is F32 of shape [7], expected F32 of shape [8]"),
        ("cores.1.bond_scales", changed(0, torch.nan), "expected finite codes and scales"),
        ("cores.2", lambda tensor: tensor.view(torch.int8), "is I8 of shape [40], expected U8"),
    ],
)
def test_a_damaged_layer_names_the_cause(tmp_path, key, change, message):
    save_file(random_layer(), tmp_path / "layer")
    output_of("quantize", tmp_path / "layer", "--format", "nvfp4", "--output", tmp_path / "out")
    state = load_file(tmp_path / "out")
    tensor = state.pop(key)
    save_torch_file(state | ({key: change(tensor)} if change else {}), tmp_path / "damaged")
    assert message in error_of("bench", tmp_path / "damaged", "--tokens", 1)
