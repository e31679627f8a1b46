"""--shapes: a table of layers, as spreadsheets save it."""

import os
import re

import pytest
from command_line import REPO, error_of, execute, json_of, output_of

HEADER = "layer,in_modes,out_modes,bonds,tokens\n"
CLEAN = HEADER + "entrée,8x4,2x16,12,1 4096\n"
TWO_LAYERS = HEADER + "up,8x4,2x16,12,1 5\ndown,16,8,,3\n"


@pytest.fixture
def table(tmp_path):
    def table(text):
        (path := tmp_path / "my layers.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return ["--shapes", path, "--device", "cpu"]

    return table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        'My 12" layers,,,,\n\n' + CLEAN.replace("\n", ",\n") + ",,,,,\n \n",
        'Tokens,Notes,Bonds,"Out\nmodes",In modes,Layer \n"1 4096","a, ""b""\nc",12.0, "2 X 16",8\u00d74, entrée\n',
        'Notes;layer;in_modes;out_modes;bonds;tokens\nsizes,"as given;entrée;8x4;2x16;12;1 4096\n',
    ],
)
def test_every_spelling_gives_the_same_layer(table, text):
    [row] = json_of("plan", *table(text))["layers"]
    assert row["name"] == "entrée"
    assert [row["layer"][key] for key in ("in_modes", "out_modes", "bonds")] == [[8, 4], [2, 16], [12]]
    assert [plan["tokens"] for plan in row["plans"]] == [1, 4096]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line names the columns"),
        (CLEAN.replace("bonds", "rank"), "no line names the columns"),
        (HEADER, "no row below the header"),
        (CLEAN.encode("utf-16"), "save it as CSV in UTF-8"),
        (CLEAN.encode("cp1252"), r'line 2: layer is "entr\xe9e", expected a printable name in UTF-8'),
        (b"PK\x03\x04\x14\0", "it is a workbook"),
        (CLEAN + 'up,8x4,2x16,12,"16,384"\n', 'line 3: tokens is "16,384", expected positive integers'),
        (CLEAN + "up,8x4,2x16,12,4 096\n", 'line 3: tokens is "4 096"'),
        (CLEAN + "up,8x4,2x16,12,16\u00a0384\n", "line 3: tokens is"),
        (CLEAN + "up,8x4,2x16,12,1,16\n", "line 3: it has 6 cells, expected 5"),
        (CLEAN + "up,8x4,2x16\n", "line 3: it has 3 cells, expected 5"),
        (CLEAN + '"up,8x4,2x16,12,1\ndown,8x4,2x16,12,1\n', "line 3 opens a quote that nothing closes"),
        (CLEAN + "up,8x4,2x16,12x12,1\n", "line 3: there are 2 bonds, but 2 cores need 1"),
        (CLEAN + "up,8x4,2x16,8193,1\n", "the limit on a bond is 8192"),
        (CLEAN + "=1+1,8x4,2x16,12,1\n", 'line 3: layer is "=1+1"'),
        pytest.param(CLEAN + "\n" * 2**22, "the limit on a list of shapes is 4194304", id="too long"),
    ],
)
def test_what_is_unclear_is_named_before_anything_runs(table, text, message):
    assert message in error_of("bench", *table(text))


def test_bench_times_every_row_at_its_own_token_counts(table):
    rows = json_of("bench", *table(TWO_LAYERS), "--check")["layers"]
    assert {row["name"]: [result["tokens"] for result in row["results"]] for row in rows} == {"up": [1, 5], "down": [3]}
    printed = output_of("bench", *table(TWO_LAYERS), "--tokens", 7)
    assert re.findall(r"^name +(\w+)|^ +(\d+) +\d+ ", printed, re.MULTILINE) == [
        ("up", ""),
        ("", "7"),
        ("down", ""),
        ("", "7"),
    ]


def test_tune_keeps_the_winners_of_every_row(table, tmp_path):
    environment = os.environ | {"TTFUSE_TUNING_CACHE": str(cache := tmp_path / "cache")}
    assert execute("tune", *table(TWO_LAYERS), env=environment).returncode == 0
    assert len(cache.read_text().splitlines()) == 1 + 3


def test_a_table_excludes_other_shapes(table):
    assert "excludes" in error_of("plan", *table(CLEAN), "--max-rank", 4)
    assert "excludes" in error_of("plan", "file", *table(CLEAN))


@pytest.mark.parametrize("path", sorted((REPO / "benchmarks").glob("*.csv")), ids=lambda path: path.name)
def test_the_committed_lists_are_read_whole(path):
    assert len(json_of("plan", "--shapes", path)["layers"]) == len(path.read_text().splitlines()) - 1
