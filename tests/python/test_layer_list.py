"""The list of layers that the benchmark reads, as spreadsheets save it."""

import re
import runpy
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
read_layer_list = runpy.run_path(BENCHMARKS / "layer_list.py")["read_layer_list"]

HEADER = "layer,in_modes,out_modes,bonds,tokens\n"
CLEAN = HEADER + "entrée,8x4,2x16,12,1 4096\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "layers.csv").write_bytes(text.encode())
        return read_layer_list(tmp_path / "layers.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "My layers,,,,\n\n" + CLEAN.replace("\n", ",\n") + ",,,,,\n \n",
        'Tokens,Notes,Bonds,Out modes,In modes,Layer \n"1 4096","a, b",12.0, "2 X 16",8\u00d74, entre\u0301e\n',
    ],
)
def test_every_spelling_gives_the_same_layer(read, text):
    assert read(text) == [("entrée", (8, 4), (2, 16), (12,), (1, 4096))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("bonds", "rank"), "no line names the columns"),
        (HEADER, "no row below the header"),
        (CLEAN + 'up,8x4,2x16,12,"16,384"\n', "line 3: tokens is '16,384', expected positive integers"),
        (CLEAN + "up,8x4,2x16,12,4 096\n", "line 3: tokens is '4 096'"),
        (CLEAN + "up,8x4,2x16,12,1,16\n", "line 3: it has 6 cells, expected 5"),
        (CLEAN + "up,8x4,2x16\n", "line 3: it has 3 cells, expected 5"),
        (CLEAN + "up,8x4,2x16,12x12,1\n", "line 3: it has 2 in_modes, 2 out_modes and 2 bonds"),
        (CLEAN + "=1+1,8x4,2x16,12,1\n", "line 3: layer is '=1+1'"),
    ],
)
def test_what_is_unclear_is_named(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("path", sorted(BENCHMARKS.glob("*.csv")), ids=lambda path: path.name)
def test_the_committed_lists_are_read_whole(path):
    assert len(read_layer_list(path)) == len(path.read_text().splitlines()) - 1
