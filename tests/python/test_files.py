"""Every function that takes a path opens what the command line opens, and what torch.save writes."""

import json
import pickle

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import ttfuse

READERS = {
    "load_model": lambda path: ttfuse.load_model(lambda: nn.Sequential(nn.Linear(64, 8)), path).state_dict(),
    "import_checkpoint": lambda path: ttfuse.import_checkpoint(path, "torchtt").state_dict,
    "quantize": lambda path: ttfuse.dequantize(ttfuse.quantize(path, "int8").state_dict),
}
every_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@pytest.fixture
def state():
    return dict(ttfuse.TTLinear(64, 8, 3, (4, 4, 4), (2, 2, 2)).state_dict(prefix="0."))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "mon modèle").mkdir()
    return folder


def save_shards(state, folder, stem):
    files = {key: f"{stem}-{k % 2}.safetensors" for k, key in enumerate(state)}
    for name in set(files.values()):
        save_file({key: state[key] for key in state if files[key] == name}, folder / name)
    return files


@every_reader
def test_every_way_to_store_a_model_reads_the_same(read, state, folder):
    save_file(state, folder / "no suffix")
    torch.save(state, folder / "zip.pt")
    index = folder / "weights.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": save_shards(state, folder, "weights")}, indent=2), encoding="utf-8-sig")
    save_file({"0.bias": torch.zeros(8)}, folder / "model-stale.safetensors")
    for path in (folder / "no suffix", folder / "zip.pt", index, folder):
        torch.testing.assert_close(dict(read(path)), state, rtol=0, atol=0.02)


@every_reader
def test_the_format_before_zip_is_read_only_if_pytorch_can_do_so_safely(read, state, folder):
    torch.save(state, path := folder / "old.bin", _use_new_zipfile_serialization=False)
    try:
        torch.load(path, weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(pickle.UnpicklingError, match="not in the zipfile format"):
            read(path)
    else:
        torch.testing.assert_close(dict(read(path)), state, rtol=0, atol=0.02)


def test_shards_with_no_index_load(state, folder):
    save_shards(state, folder, "model")
    torch.testing.assert_close(dict(READERS["load_model"](folder)), state)


@every_reader
def test_what_is_wrong_is_named(read, state, folder):
    with pytest.raises(FileNotFoundError):
        read(folder / "missing")
    with pytest.raises(RuntimeError, match="expected a folder with one safetensors file"):
        read(folder)
    (file := folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(RuntimeError, match="git lfs pull"):
        read(folder)
    del state["0.cores.1"]
    save_file(state, file)
    with pytest.raises(RuntimeError, match=r"cores\.1.* is missing"):
        read(folder)
