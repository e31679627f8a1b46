import fractions
import pickle
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import ttfuse
from reference import assert_close

FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_reproduces(source, state_dict, prefix=""):
    recorded = load_file(FIXTURES / f"{source}.io.safetensors")
    cores = [state_dict[key] for key in sorted(state_dict) if key.startswith(f"{prefix}cores.")]
    assert_close(ttfuse.tt_linear(recorded["x"], cores, state_dict.get(f"{prefix}bias")), recorded["y"].double())


def test_a_safetensors_file_gives_its_metadata():
    state_dict, scales = ttfuse.import_checkpoint(FIXTURES / "tt-lora.safetensors", "tt-lora")
    assert scales == {"": 16}
    assert_reproduces("tt-lora", state_dict)


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("torch-mpo", {"in_modes": (4, 6, 5), "out_modes": {"*": [6, 3, 8]}}),
        ("comera", {"prune_mask": True, "threshold": 1e-2}),
    ],
)
def test_a_pt_file_takes_keywords(tmp_path, source, settings):
    torch.save(load_file(FIXTURES / f"{source}.safetensors"), tmp_path / "model.pt")
    assert_reproduces(source, ttfuse.import_checkpoint(tmp_path / "model.pt", source, **settings).state_dict)


def test_the_adapter_config_lies_beside_a_bin_file(tmp_path):
    torch.save(load_file(FIXTURES / "peft-lokr.safetensors"), tmp_path / "adapter_model.bin")
    with pytest.raises(RuntimeError, match="give --alpha and --r"):
        ttfuse.import_checkpoint(tmp_path / "adapter_model.bin", "peft-lokr")
    (tmp_path / "adapter_config.json").write_text('{"alpha": 5, "r": 2, "rank_pattern": {}}')
    imported = ttfuse.import_checkpoint(tmp_path / "adapter_model.bin", "peft-lokr")
    assert_reproduces("peft-lokr", imported.state_dict, "base_model.model.proj.")


def test_a_state_dict_keeps_its_dtype_and_its_other_tensors(device):
    core = torch.randn(1, 3, 4, 1, dtype=torch.bfloat16, device=device, requires_grad=True)
    others = {"step": torch.tensor(3), "mask": torch.ones(0, dtype=torch.bool), "head.weight": torch.randn(3, 2).T}
    state_dict, _ = ttfuse.import_checkpoint({"é.parameters.0": core.transpose(1, 2)} | others, "t3nsor")
    torch.testing.assert_close(state_dict.pop("é.cores.0"), core.cpu(), rtol=0, atol=0)
    assert state_dict.keys() == others.keys()
    assert all(state_dict[name] is tensor for name, tensor in others.items())


def test_a_file_with_other_objects_is_not_unpickled(tmp_path):
    torch.save({"cores.0": fractions.Fraction(1, 2)}, tmp_path / "model.pt")
    with pytest.raises(pickle.UnpicklingError, match="Weights only"):
        ttfuse.import_checkpoint(tmp_path / "model.pt", "torchtt")


@pytest.mark.parametrize(
    ("checkpoint", "source", "message"),
    [
        ({}, "torchtt", "the checkpoint is empty"),
        ({"model": {}}, "torchtt", "entry 'model' is of type dict"),
        ({"cores.0": torch.ones(1, 2, 2, 1)}, "tt", 'the source is "tt", expected one of "tensorly"'),
        ({"cores.0": torch.ones(1, 2, 2, 1).char()}, "torchtt", "has dtype torch.int8"),
        ({"cores.0": torch.ones(1, 2, 2, 1, device="meta")}, "torchtt", "meta tensor"),
    ],
)
def test_bad_input(checkpoint, source, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        ttfuse.import_checkpoint(checkpoint, source)
