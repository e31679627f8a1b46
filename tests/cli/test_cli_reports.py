"""inspect, plan and bench, and what every command shares."""

import re

import numpy as np
import pytest
from command_line import error_of, execute, json_of, named, normal, on_each_device, output_of, random_layer
from safetensors.numpy import save_file

SHAPE = ("--in-modes", "8x8x4", "--out-modes", "4,8,8", "--bonds", "4,6")


@pytest.fixture
def model(tmp_path):
    up = random_layer() | {"ranks": np.array([2, 5], np.int32)}
    down = {"cores.0": normal(1, 3, 4, 1, dtype=np.float16)}
    save_file(named("up", up) | named("down", down) | {"steps": np.arange(3)}, tmp_path / "model", {"format": "pt"})
    return tmp_path / "model"


@pytest.mark.parametrize("command", ["run", "inspect", "plan", "bench"])
def test_help(command):
    assert command in output_of("--help")
    assert "--json" in output_of(command, "--help")


def test_version_and_usage():
    assert re.fullmatch(r"ttfuse \d+\.\d+\.\d+\n", output_of("--version"))
    assert "inspect" in error_of()
    assert "inspcet" in error_of("inspcet")


def test_inspect(model):
    report = json_of("inspect", model)
    assert report["tensors"] == [{"name": "steps", "dtype": "I64", "shape": [3], "bytes": 24}]
    assert report["metadata"] == {"format": "pt"}
    down, up = report["layers"]
    assert (down["name"], down["core_dtype"], down["bias"], down["bonds"]) == ("down", "float16", False, [])
    assert (up["in_modes"], up["out_features"], up["ranks"], up["parameters"]) == ([4, 3, 5], 42, [2, 5], 414)
    assert json_of("inspect", model, "--layer", "up")["layers"] == [up]
    assert re.search(r"up +60 -> 42 +4x3x5 -> 2x7x3, bonds 3x5 +float32 +yes +2,5 +414", output_of("inspect", model))


def test_text_from_a_file_is_harmless(tmp_path):
    text = 'é\x1b[2J\n"\x9b\u202e'
    save_file(named(text, random_layer()) | {text: normal(1)}, path := tmp_path / "file", {text: text})
    for printed in (
        output_of("inspect", path),
        output_of("inspect", path, "--json"),
        error_of("plan", path, "--layer", "a"),
    ):
        assert printed.replace("\n", "").isprintable()
    report = json_of("inspect", path)
    assert (report["layers"][0]["name"], report["metadata"]) == (text, {text: text})


@on_each_device
def test_plan_covers_every_token_count_and_rank(device):
    arguments = ("plan", *SHAPE, "--tokens", "1,300", "--rank", "2", "--rank", "99", "--device", device)
    plans = json_of(*arguments)["plans"]
    assert [(plan["tokens"], plan["rank"]) for plan in plans] == [(1, 2), (1, 6), (300, 2), (300, 6)]
    assert f"{plans[3]['tactic']} for 300 tokens at rank 6" in output_of(*arguments)


@on_each_device
def test_plan_lists_every_candidate_within_the_workspace(device):
    arguments = ("plan", *SHAPE, "--tokens", 64, "--device", device)
    plans = json_of(*arguments, "--all")["plans"]
    assert plans[0] == json_of(*arguments)["plans"][0]
    assert plans == sorted(plans, key=lambda plan: plan["predicted_us"])
    limited = json_of(*arguments, "--all", "--max-workspace", 0)["plans"]
    assert limited == [plan for plan in plans if plan["workspace_bytes"] == 0]
    assert len(output_of(*arguments, "--all").splitlines()) == 4 + len(plans)


@pytest.mark.parametrize(("in_modes", "out_modes", "first"), [("2,392", "20,15", "right"), ("392,2", "15,20", "left")])
def test_plan_takes_the_cheaper_order(in_modes, out_modes, first):
    shape = ("--in-modes", in_modes, "--out-modes", out_modes, "--bonds", 3)
    [plan] = json_of("plan", *shape, "--tokens", 10_000, "--device", "cpu")["plans"]
    assert (plan["first"], plan["flops"]) == (first, 2 * 10_000 * 3 * 2 * 15 * (392 + 20))


def test_plan_chooses_modes():
    report = json_of("plan", "--in-features", 4096, "--out-features", 4096, "--max-rank", 8, "--dtype", "float16")
    assert (report["layer"]["in_modes"], report["layer"]["bonds"], report["dtype"]) == ([64, 64], [8], "float16")


def test_plan_defaults_to_the_declared_ranks(model):
    assert [plan["rank"] for plan in json_of("plan", "--tokens", 1, model, "--layer", "up")["plans"]] == [2, 5]


@on_each_device
@pytest.mark.parametrize(("dtype", "size", "least_error"), [("float32", 4, 1e-9), ("bfloat16", 2, 1e-4)])
def test_bench_a_shape(device, dtype, size, least_error):
    report = json_of(
        "bench", *SHAPE, "--tokens", "1,20", "--rank", "2,6", "--device", device, "--dtype", dtype, "--check"
    )
    assert report["dense_bytes"] == 256 * 256 * size
    assert [result["core_bytes"] // size for result in report["results"]] == [384, 1856] * 2
    for result in report["results"]:
        assert result["speed_up"] == pytest.approx(result["dense_us"] / result["us"])
        assert result["error"] > least_error


def test_bench_a_file(model):
    printed = output_of("bench", model, "--layer", "up", "--tokens", 3, "--check")
    assert "warm buffers" in printed
    assert re.findall(r"^ +3 +(\d) ", printed, re.MULTILINE) == ["2", "5"]


def test_bench_check_fails_on_a_wrong_result(tmp_path):
    save_file({"cores.0": normal(1, 8, 8, 1) * 1e6}, tmp_path / "overflows")
    done = execute("bench", tmp_path / "overflows", "--dtype", "float16", "--tokens", 1, "--check")
    assert done.returncode == 1
    assert "expected below 0.002 for float16" in done.stderr


@pytest.mark.parametrize("command", ["plan", "bench"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--in-features or --in-modes"),
        (("file", "--in-features", 4), "excludes"),
        ((*SHAPE, "--in-features", 100), "in_modes [8, 8, 4] multiply to 256, expected in_features, 100"),
        (("--in-modes", "4,4", "--out-modes", "4,4", "--bonds", "2,2"), "2 bonds, but 2 cores need 1"),
        (("--in-modes", "4294967296,4294967296", "--out-features", 4), "product at most 16777216"),
        ((*SHAPE, "--tokens", "1,,2"), 'got "1,,2", expected integers'),
        ((*SHAPE, "--tokens", "-1"), "-1"),
        ((*SHAPE, "--rank", "2,0"), "rank is 0"),
        ((*SHAPE, "--dtype", "int8"), "bfloat16"),
    ],
)
def test_wrong_sweep(command, arguments, message):
    assert message in error_of(command, *arguments)
