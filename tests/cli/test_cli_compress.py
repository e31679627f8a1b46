import json
import os
import pty
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from command_line import REPO, assert_close, dense_result, error_of, execute, json_of, normal, output_of, random_layer
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def known_matrix(in_modes=(4, 3, 5), out_modes=(4, 7, 3), bonds=(3, 5)):
    cores = random_layer(in_modes, out_modes, bonds) | {"bias": 0}
    return np.ascontiguousarray(dense_result(cores, np.eye(np.prod(in_modes))).T, dtype=np.float32)


def weight_in(tensors, name):
    cores = {key.removeprefix(f"{name}."): value for key, value in tensors.items() if key.startswith(f"{name}.cores.")}
    return dense_result(cores, np.eye(np.prod([core.shape[2] for core in cores.values()]))).T


@pytest.fixture
def compress(tmp_path):
    """Gives the report's layers by name, and the tensors written."""

    def run(tensors, *options, metadata=None):
        save_file({key: np.ascontiguousarray(value) for key, value in tensors.items()}, tmp_path / "in", metadata)
        report = json_of("compress", tmp_path / "in", "--output", tmp_path / "out", *options)
        return {layer["name"]: layer for layer in report["layers"]}, load_file(tmp_path / "out")

    return run


@pytest.fixture
def sharded(tmp_path):
    """A folder whose layer `a` has its weight in one shard and its bias in the other."""
    folder = tmp_path / "modèle 1"
    folder.mkdir()
    shards = {
        "model-00001-of-00002.safetensors": {"a.weight": known_matrix(), "norm.weight": normal(60)},
        "model-00002-of-00002.safetensors": {"a.bias": normal(84), "b.weight": normal(200, 300)},
    }
    for name, tensors in shards.items():
        save_file(tensors, folder / name, {"format": "pt"})
    index = {"weight_map": {key: name for name, tensors in shards.items() for key in tensors}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "pytorch_model.bin").write_text("the same weights again")
    return folder


def test_known_cores_are_replaced_and_all_else_passes_through(compress, tmp_path):
    rest = {
        "known.bias": normal(84),
        "random.weight": normal(64, 96),
        "conv.weight": normal(4, 4, 3, 3),
        "counts.weight": np.ones((40, 40), np.int8),
        "broken.weight": np.full((8, 8), np.nan, np.float32),
        "empty.weight": normal(0, 4),
        "odd": normal(3, dtype=np.float16),
    }
    layers, written = compress({"known.weight": known_matrix()} | rest, metadata={"licence": "MIT"})
    assert_close(weight_in(written, "known"), known_matrix())
    assert layers["known"]["parameters"] == sum(core.size for core in random_layer(out_modes=(4, 7, 3)).values()) - 84
    assert min(layers["known"]["us"], layers["known"]["dense_us"]) > 0
    assert layers["random"]["reason"] == "no smaller layer has an error within 0.05"
    assert layers["counts"]["reason"] == "its dtype is I8"
    assert "nan" in layers["broken"]["reason"]
    kept = {key: value for key, value in written.items() if ".cores." not in key}
    assert {k: (v.dtype, v.shape, v.tobytes()) for k, v in kept.items()} == {
        k: (v.dtype, v.shape, v.tobytes()) for k, v in rest.items()
    }
    assert safe_open(tmp_path / "out", "np").metadata() == {"licence": "MIT"}


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_cores_keep_the_dtype(compress, dtype):
    layers, written = compress({"a.weight": known_matrix().astype(dtype)})
    assert {core.dtype for core in written.values()} == {np.dtype(dtype)}
    assert layers["a"]["bonds"] == [3, 5]


def test_only_an_option_forces_a_poor_layer_and_the_table_warns(compress, tmp_path):
    weight = normal(64, 96)
    layers, written = compress({"a.weight": weight}, "--size", 0.5)
    assert sum(core.size for core in written.values()) <= weight.size / 2
    assert layers["a"]["error"] == pytest.approx(
        np.linalg.norm(weight_in(written, "a") - weight) / np.linalg.norm(weight)
    )
    assert "Warning: the error is above 0.05" in output_of(
        "compress", tmp_path / "in", "--output", tmp_path / "out", "--rank", 4
    )
    assert compress({"a.weight": weight}, "--rank", 4, "--in-modes", "8,12")[0]["a"]["bonds"] == [4]
    assert "no smaller" in compress({"a.weight": weight}, "--rank", 64)[0]["a"]["reason"]
    assert not compress({"a.weight": weight}, "--rank", 4, "--max-error", 0.1)[0]["a"]["replaced"]


def test_embeddings_and_tied_weights_stay_dense(compress):
    names = ["model.embed_tokens", "transformer.wpe", "tok_emb", "embeddings.0", "lm_head"]
    tensors = {f"{name}.weight": known_matrix() for name in names}
    tensors |= {"head.weight": 2 * known_matrix(), "untied.weight": 3 * known_matrix()}
    layers, _ = compress(tensors, metadata={"wte.weight": "head.weight"})
    assert [name for name, layer in layers.items() if layer["replaced"]] == ["untied"]
    assert layers["tok_emb"]["reason"] == "an embedding"
    assert layers["lm_head"]["reason"].startswith("tied to")
    assert layers["head"]["reason"] == 'tied to "wte.weight"'


@pytest.mark.parametrize("conv1d", [True, False])
def test_the_shapes_tell_whether_gpt_layers_are_transposed(compress, conv1d):
    weights = {
        "h.0.attn.c_attn": known_matrix(out_modes=(4, 9, 5)),
        "h.0.attn.c_proj": known_matrix(out_modes=(5, 4, 3)),
    }
    _, written = compress({f"{name}.weight": weight.T if conv1d else weight for name, weight in weights.items()})
    for name, weight in weights.items():
        assert_close(weight_in(written, name), weight)


def test_a_square_gpt_layer_alone_needs_a_config_or_an_option(compress, tmp_path):
    weight = known_matrix(out_modes=(5, 4, 3))
    tensors = {"c_proj.weight": weight.T}
    assert "may be stored transposed" in compress(tensors)[0]["c_proj"]["reason"]
    assert_close(weight_in(compress(tensors, "--transposed", "*")[1], "c_proj"), weight)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert_close(weight_in(compress(tensors)[1], "c_proj"), weight)


def test_patterns_choose_layers(compress):
    layers, _ = compress(
        {f"{name}.weight": known_matrix() for name in ("a1", "a2", "b")}, "--layer", "a*", "--skip", "*2"
    )
    assert [layer["replaced"] for layer in layers.values()] == [True, False, False]


def test_a_sharded_folder_gives_one_that_the_other_commands_open(sharded, tmp_path):
    out = tmp_path / "out"
    assert json_of("compress", sharded, "--output", f"{out}/")["left_out"] == ["pytorch_model.bin"]
    assert {file.name for file in out.iterdir()} == {file.name for file in sharded.iterdir()} - {"pytorch_model.bin"}
    assert (out / "config.json").read_text() == (sharded / "config.json").read_text()
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["weight_map"] == {key: file.name for file in out.glob("*.safetensors") for key in load_file(file)}

    assert [layer["name"] for layer in json_of("inspect", out / "model.safetensors.index.json")["layers"]] == ["a"]
    np.save(tmp_path / "x.npy", normal(3, 60))
    output_of("run", out, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy")
    assert_close(np.load(tmp_path / "y.npy"), normal(3, 60) @ known_matrix().T + normal(84))
    report = json_of("quantize", out, "--format", "int8", "--output", tmp_path / "int8.safetensors")
    assert [layer["name"] for layer in report["layers"]] == ["a"]

    output_of("compress", sharded, "--output", tmp_path / "one.safetensors")
    assert load_file(tmp_path / "one.safetensors").keys() == index["weight_map"].keys()


def test_nothing_is_overwritten(sharded, tmp_path):
    shard = sharded / "model-00002-of-00002.safetensors"
    before = shard.read_bytes()
    assert "it is the input" in error_of("compress", sharded, "--output", sharded)
    assert "it is the input" in error_of("compress", sharded, "--output", shard)
    assert "it is the input" in error_of("compress", shard, "--output", shard)
    assert "it is the input" in error_of("compress", shard, "--output", sharded / ".." / sharded.name / shard.name)
    assert "expected a new or empty folder" in error_of("compress", sharded, "--output", tmp_path)
    assert shard.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--skip", "c"], 'the pattern "c" matches no layer; the layers are: "a", "b"'),
        (["--max-error", 5], "the limit on error is 5"),
        (["--size", 50], "the size is 50"),
        (["--in-modes", "6,10", "--out-modes", "84"], "one of each a core"),
        (["--device", "cuda:99"], "cuda"),
    ],
)
def test_bad_options_write_nothing(sharded, tmp_path, options, message):
    assert message in error_of("compress", sharded, "--output", tmp_path / "out", *options)
    assert list(tmp_path.iterdir()) == [sharded]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "not a JSON object"),
        ("{}", "no weight_map"),
        ('{"weight_map": {"a": "../a.safetensors"}}', "in the same folder"),
        ('{"weight_map": {"a": "gone.safetensors"}}', "gone.safetensors"),
        ('{"weight_map": {"z": "model-00001-of-00002.safetensors"}}', 'no tensor "z"'),
    ],
)
def test_a_broken_index(sharded, index, message):
    (sharded / "model.safetensors.index.json").write_text(index)
    assert message in error_of("inspect", sharded)


@pytest.mark.parametrize("output", ["out", "out.safetensors"])
@pytest.mark.parametrize("room", [100, 100_000])
def test_a_full_disk_leaves_nothing(sharded, tmp_path, output, room):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "cannot write" in error_of("compress", sharded, "--output", tmp_path / output, preexec_fn=limit)
    assert list(tmp_path.iterdir()) == [sharded]


def test_a_terminal_shows_progress_and_a_killed_run_leaves_nothing(tmp_path):
    (tmp_path / "in").mkdir()
    save_file({f"a{k}.weight": normal(360, 360) for k in range(100)}, tmp_path / "in/model.safetensors")
    ours, theirs = pty.openpty()
    command = [REPO / "build/bin/ttfuse", "compress", tmp_path / "in", "--output", tmp_path / "out"]
    with subprocess.Popen(command, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"% a1" not in shown:
            shown += os.read(ours, 1000)
        process.kill()
    os.close(ours)
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == [tmp_path / "in"]


def test_memory_follows_the_largest_tensor_and_not_the_file(tmp_path):
    largest = known_matrix((32, 32), (64, 32), (8,))
    tensors = {f"other{k}": largest for k in range(16)} | {f"a{k}.weight": largest for k in range(3)}
    save_file(tensors | {"random.weight": normal(*largest.shape)}, tmp_path / "in")
    # Through a small process, because a child's peak starts at its parent's size.
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    command = [REPO / "build/bin/ttfuse", "compress", tmp_path / "in", "--output", tmp_path / "out"]
    printed = execute("-c", measure, *command, "--device", "cpu", "--threads", 2, program=sys.executable).stdout
    assert "3 of 4 matrices replaced" in printed
    assert 1024 * int(printed.split()[-1]) < 8 * largest.nbytes
