import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import ttfuse

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))


def run_examples(page):
    source = examples(page, "python")
    exec(source, {})
    return source


@pytest.mark.parametrize(
    ("page", "folder"), [("import.md", "."), ("models.md", "tt-model"), ("compress.md", "tt-model")]
)
def test_the_examples_save_a_model(tmp_path, monkeypatch, page, folder):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    assert Path(folder, "model.safetensors").is_file()


def test_the_readme_example_gives_a_draft():
    exec(examples("../README.md", "python"), names := {})
    assert names["draft"].shape == names["y"].shape == (8, 4096)


def test_the_file_format_example_is_a_layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("file-format.md")
    assert ttfuse.TTLinear.from_cores(load_file("layer.safetensors").values()).to_dense().shape == (16, 64)


def test_the_command_line_examples_write_their_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(ttfuse.TTLinear(64, 32).state_dict(prefix="blocks.0.up."), "model.safetensors")
    np.save("x.npy", np.ones((3, 64), np.float32))
    shutil.copy(DOCS.parent / "tests/fixtures/peft-lokr.safetensors", "adapter_model.safetensors")
    Path("my-model").mkdir()
    save_file({"up.weight": torch.ones(64, 64)}, "my-model/model.safetensors")
    Path("my-layers.csv").write_text(examples("command-line.md", "csv"))
    script = examples("command-line.md", "sh")
    environment = os.environ | {"PATH": f"{DOCS.parent / 'build/bin'}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-e", "-c", script], env=environment, check=True)
    assert all(Path(output).exists() for output in re.findall(r"--output (\S+)", script))


def test_the_deployment_examples_export_both_forms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("deployment.md")
    assert {path.name for path in tmp_path.glob("*.onnx")} == {"portable.onnx", "plugin.onnx"}


def test_the_operator_kit_example_prints_what_it_says(capsys):
    source = run_examples("operator-kit.md")
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", source)


def test_the_precision_examples_store_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples("precision.md")
    assert Path("model-int8.safetensors").is_file()
    assert "16: 0.0" in capsys.readouterr().out


def test_the_tuning_example_reports_each_case(capsys):
    run_examples("tuning.md")
    assert capsys.readouterr().out.count(" us -> ") == 4


def test_the_examples_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = run_examples("pytorch.md")
    printed = capsys.readouterr().out
    assert "for 10 tokens at rank 4" in printed
    assert re.search(r"print\(error\)  # (.*)", source)[1] in printed


def test_the_language_model_example_keeps_low_ranks_only_when_nested(tmp_path, monkeypatch, capsys):
    text, plot = tmp_path / "text", tmp_path / "plot.png"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 20)
    monkeypatch.setattr("sys.argv", ["example", "--text", str(text), "--steps", "20", "--plot", str(plot)])
    runpy.run_path(DOCS.parent / "examples/nested_ranks.py", run_name="__main__")
    plain, nested = ([float(loss) for loss in line.split()[1:]] for line in capsys.readouterr().out.splitlines()[1:])
    assert all(ours < theirs for ours, theirs in zip(nested[:-1], plain[:-1], strict=True))
    assert plot.read_bytes().startswith(b"\x89PNG")
