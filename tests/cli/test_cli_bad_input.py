import os
import resource
from pathlib import Path

import numpy as np
import pytest
from command_line import error_of, named, normal, random_layer
from safetensors.numpy import save_file

LAYER = random_layer()


@pytest.fixture(autouse=True)
def good_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(named("up", LAYER), "layer")
    save_file({"x": normal(100, 60)}, "x")
    np.save("x.npy", normal(100, 60))


def refusal(*options, x="x", y="y", **process_options):
    """The message of a run that must fail and leave every file as it was."""

    def files():
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = files()
    message = error_of("run", "layer", "--input", x, "--output", y, *options, **process_options)
    assert files() == before
    return message


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": normal(8, 61)}, "x has shape [8, 61], but input modes [4, 3, 5] need 60 columns"),
        ({"x": np.array(1, np.float32)}, "x has shape [], but"),
        ({"x": normal(8, 60, dtype=np.int32)}, "x has dtype I32, expected F32, F16 or BF16"),
        (
            {"x": normal(8, 60, dtype=np.float64)},
            "x has dtype F64, expected F32, F16 or BF16: in NumPy, save x.astype(",
        ),
        ({"input": normal(8, 60)}, 'there is no tensor "x"; its tensors are: "input"'),
    ],
)
def test_wrong_x(tensors, message):
    save_file(tensors, "batch")
    assert f'"batch": {message}' in refusal(x="batch")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cores.1": None}, 'tensor "up.cores.1" is missing'),
        ({"cores.0": None}, 'tensor "up.cores.0" is missing'),
        ({"cores.2": None}, "cores.1 has right rank 5, expected 1 at the end of the train"),
        ({"cores.1": normal(4, 7, 3, 5)}, "cores.1 has left rank 4, expected 3"),
        ({"cores.0": normal(2, 2, 4, 3)}, "cores.0 has left rank 2, expected 1"),
        ({"cores.2": normal(5, 3, 5, 1, dtype=np.int8)}, 'tensor "up.cores.2" has dtype I8, expected F64, F32'),
        ({"bias": normal(41)}, 'tensor "up.bias" has shape [41], expected [42]'),
    ],
)
def test_broken_layer(changes, message):
    save_file(named("up", {key: value for key, value in (LAYER | changes).items() if value is not None}), "layer")
    assert f'"layer", layer "up": {message}' in refusal()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rank", "0"], "rank is 0, expected at least 1"),
        (["--rank", "-3"], "rank is -3, expected at least 1"),
        (["--rank", "two"], "--rank"),
        (["--layer", "upp"], 'no layer "upp"; its layers are: "up"'),
        (["--device", "gpu"], 'got "gpu", expected auto, cpu, cuda or cuda:N'),
        (["--activation", "tanh"], "relu"),
        (["--threads", "0"], "--threads"),
        (["--max-workspace", "-1"], "--max-workspace"),
    ],
)
def test_wrong_option(options, message):
    assert message in refusal(*options)


def test_undeclared_rank():
    save_file(LAYER | {"ranks": np.array([2, 5], np.int32)}, "layer")
    assert "rank is 3, expected one of the layer's declared ranks [2, 5]" in refusal("--rank", 3)


def test_cuda_with_no_gpu():
    assert "cuda:0" in refusal("--device", "cuda", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("name", ["layer", "x", "x.npy"])
@pytest.mark.parametrize("kept", [20, -1])
def test_truncated_file(name, kept):
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    assert f'"{name}": the file is truncated' in refusal(x="x" if name == "layer" else name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"NUMPY", b"NUMPI", "expected a NumPy file"),
        (b"NUMPY\x01", b"NUMPY\x09", "format version 9"),
        (b"<f4", b">f4", 'dtype ">f4", expected little-endian floats'),
        (b"<f4", b"|O4", 'dtype "|O4"'),
        (b"(100,", b"(-10,", "expected no negative size"),
        (b"(100,", b"(1e2,", "expected sizes"),
        (b"False", b"maybe", "expected True or False"),
        (b"shape", b"sizes", "expected 'shape':("),
    ],
)
def test_broken_npy(old, new, message):
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(old, new, 1))
    assert message in refusal(x="x.npy")


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda file: np.savez(file, **LAYER), "a zip archive, as torch.save and numpy.savez write"),
        (lambda file: np.save(file, LAYER["bias"]), "if its name ends in .npy"),
    ],
)
def test_file_of_another_kind(write, advice):
    with Path("layer").open("wb") as file:
        write(file)
    assert "expected a safetensors file" in refusal()
    assert advice in refusal()


@pytest.mark.parametrize(
    ("y", "message"),
    [("x", "it is the input"), ("./layer", "it is the input"), ("no/y", "No such file"), (".", "not a regular file")],
)
def test_wrong_output(y, message):
    assert f'cannot write "{y}": {message}' in refusal(y=y)


def test_a_read_only_output_stays():
    Path("y").write_text("older")
    Path("y").chmod(0o444)
    assert 'cannot write "y": it is read-only' in refusal()


def test_pipes_are_neither_waited_for_nor_replaced():
    os.mkfifo("pipe")
    assert "not a regular file" in refusal(x="pipe")
    assert "not a regular file" in refusal(y="pipe")


def test_older_output_survives_running_out_of_space():
    Path("y").write_text("older")
    assert 'cannot write "y"' in refusal(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))


def test_wrong_ranks_and_tactic():
    save_file({"ranks": np.ones(100, np.float32)}, "floats")
    np.save("short.npy", np.ones(99, np.int32))
    np.save("ranks.npy", np.ones(100, np.int32))
    assert "ranks has dtype F32, expected I32 or I64" in refusal("--ranks", "floats")
    assert "ranks has shape [99], expected [100]" in refusal("--ranks", "short.npy")
    assert "it is the input" in refusal("--ranks", "ranks.npy", y="ranks.npy")
    assert "excludes" in refusal("--ranks", "ranks.npy", "--rank", 2)
    assert "the tactic is 99, expected 0 to" in refusal("--tactic", 99)
