"""Each stated limit is refused by name, with far less memory than what it refuses would take."""

import json
import math
import os
import resource
from pathlib import Path

import pytest
from command_line import error_of

MEMORY = 200 << 20
COMMANDS = {"run": ["--input", "file", "--output", "out", "--device", "cpu"], "inspect": [], "bench": ["--device=cpu"]}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_sparse(start, zeros):
    Path("file").write_bytes(start)
    os.truncate("file", len(start) + zeros)


def write_zeros(shapes):
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    write_sparse(len(text).to_bytes(8, "little") + text, end)


def cores(*shapes, stem="cores."):
    return {f"{stem}{k}": shape for k, shape in enumerate(shapes)}


def refusal(*arguments):
    # This limit leaves out a read-only mapping, so the file itself does not count.
    return error_of(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)))


LAYERS_PAST_A_LIMIT = [
    (cores((1, 2**16, 2**15, 1)), "the limit on a core is 2147483647 elements"),
    (cores((1, 128, 128, 8193), (8193, 1, 1, 1)), "the limit on a bond is 8192"),
    (cores((1, 8, 2**24 + 1, 1)), "the limit on features is 16777216"),
    (cores(*[(1, 8192, 8192, 1)] * 2), "the limit on features is 16777216"),
    (cores((1, 2**14, 2**14, 1), *[(1, 1, 1, 1)] * 64), "65 cores, expected 1 to 64"),
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("shapes", "message"),
    [*LAYERS_PAST_A_LIMIT, (cores((1, 2, 2, 1)) | {"x": (2**28,) + (1,) * 64}, "65 dimensions, but the limit is 64")],
)
def test_a_file_past_a_limit(command, shapes, message):
    write_zeros(shapes)
    assert message in refusal(command, "file", *COMMANDS[command])


def test_a_header_past_the_limit():
    write_sparse((2**30).to_bytes(8, "little") + b"{", 2**30)
    assert "the header has 1073741824 bytes, but the limit is 100000000" in refusal("inspect", "file")


def test_a_broken_header_of_line_breaks_at_the_limit():
    size = 100_000_000
    Path("file").write_bytes(size.to_bytes(8, "little") + b"{" + b"\n" * (size - 1))
    assert "not valid JSON" in refusal("inspect", "file")


def test_an_index_past_the_limit():
    write_sparse(b"{", 2**30)
    assert "the limit on a JSON file is 100000000" in refusal("inspect", Path("file").rename("index.json"))
    Path("index.json").write_bytes(b"[" * 10_000_000)
    assert "the limit is 64 levels" in refusal("inspect", "index.json")


@pytest.mark.parametrize(("shapes", "message"), LAYERS_PAST_A_LIMIT)
def test_a_checkpoint_past_a_limit(shapes, message):
    write_zeros(shapes)
    assert message in refusal("import", "file", "--from", "torchtt", "--output", "out")


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({"lokr_w1": (1, 1), "lokr_w2_a": (2**16, 1), "lokr_w2_b": (1, 2**16)}, ["lokr"], "the limit on a core"),
        ({"lokr_w1_a": (2**14, 1), "lokr_w1_b": (1, 2**14), "lokr_w2": (2**11, 1)}, ["lokr"], "the limit on features"),
        (
            cores((1, 2048, 1), (1, 2048, 64), (64, 4, 128), (128, 2, 1), stem="tt_cores."),
            ["tt-lora", "--out-features=2"],
            "past the limit on a core",
        ),
    ],
)
def test_a_small_checkpoint_whose_products_are_past_a_limit(shapes, options, message):
    write_zeros(shapes)
    assert message in refusal("import", "file", "--output", "out", "--alpha=1", "--from", *options)


@pytest.mark.parametrize("command", ["plan", "bench", "tune"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--in-features 16777217 --out-features 64", "16777216"),
        ("--in-modes 128,128 --out-modes 128,128 --bonds 8193", "the limit on a bond is 8192"),
        ("--in-modes 4096,4096 --out-modes 4096,4096 --bonds 128", "the limit on a core"),
        ("--in-modes 4096,4096 --out-modes 4096,4096 --bonds 16 --rank 0", "rank is 0"),
        ("--in-features 64 --out-features 64 --tokens 2147483648", "expected 0 to 2147483647"),
    ],
)
def test_a_shape_past_a_limit(command, options, message):
    assert message in refusal(command, *options.split(), "--device=cpu")
