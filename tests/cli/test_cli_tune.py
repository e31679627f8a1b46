"""`tune`, numbered tactics, and the cache between processes."""

import json
import re
from pathlib import Path

import pytest
from command_line import error_of, execute, json_of, on_each_device, output_of

CASE = ("--in-modes", "4,6,8", "--out-modes", "6,4,8", "--bonds", "5,7", "--tokens", 16)
ON_CPU = (*CASE, "--device", "cpu")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TTFUSE_TUNING_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def planned(case=ON_CPU):
    return json_of("plan", *case)["plans"][0]


@on_each_device
def test_a_later_process_takes_the_winner(device, cache):
    case = (*CASE, "--device", device)
    report = json_of("tune", *case)
    (result,) = report["results"]
    assert (report["saved_in"], result["model_choice"]["number"]) == (str(cache), 0)
    assert result["winner"]["us"] <= result["model_choice"]["us"]
    assert planned(case).items() <= result["winner"].items()


def test_the_cache_overrules_the_model_unless_it_is_stale_or_off(cache, monkeypatch):
    tactics = json_of("plan", *ON_CPU, "--tactics")["plans"]
    chain = next(plan for plan in tactics if plan["tactic"] == "chain")
    modelled = planned()
    assert "saved in" in output_of("tune", *ON_CPU)

    def store(tactic, cut):
        choice = [tactic, cut, ["left", "right"].index(chain["first"]), *[0] * 13]
        cache.write_text(re.sub("\t.*", "\t" + ",".join(map(str, choice)), cache.read_text()))

    store(77, -5)
    assert planned() == modelled
    store(3, chain["cut"])
    assert planned() != modelled
    assert planned().items() <= chain.items()
    monkeypatch.setenv("TTFUSE_TUNING_CACHE", "off")
    assert planned() == modelled
    assert json_of("tune", *ON_CPU)["saved_in"] is None


def test_a_cache_that_cannot_be_written_is_a_warning(cache):
    cache.touch(0o444)
    done = execute("tune", *ON_CPU, "--json")
    assert (done.returncode, json.loads(done.stdout)["saved_in"]) == (0, None)
    assert re.search("the winners are not saved: .* read-only", done.stderr)


@pytest.mark.parametrize(("variable", "folder"), [("XDG_CACHE_HOME", "."), ("HOME", ".cache")])
def test_the_default_is_in_the_cache_folder(tmp_path, variable, folder):
    output_of("tune", *ON_CPU, env={variable: str(tmp_path)})
    assert Path(tmp_path, folder, "ttfuse/tuning-v1.txt").is_file()


def test_bench_runs_a_tactic_by_number():
    last = json_of("plan", *ON_CPU, "--tactics")["plans"][-1]
    number = last.pop("number")
    assert last.items() <= json_of("bench", *ON_CPU, "--tactic", number, "--check")["results"][0].items()
    assert f"expected 0 to {number} for 16 tokens" in error_of("bench", *ON_CPU, "--tactic", number + 1)
