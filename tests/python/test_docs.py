import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def run_examples(page):
    source = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    exec(source, {})
    return source


@pytest.mark.parametrize(("page", "folder"), [("import.md", "."), ("models.md", "tt-model")])
def test_the_examples_save_a_model(tmp_path, monkeypatch, page, folder):
    monkeypatch.chdir(tmp_path)
    run_examples(page)
    assert Path(folder, "model.safetensors").is_file()


def test_the_tuning_example_reports_each_case(capsys):
    run_examples("tuning.md")
    assert capsys.readouterr().out.count(" us -> ") == 4


def test_the_examples_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = run_examples("pytorch.md")
    printed = capsys.readouterr().out
    assert "for 10 tokens at rank 4" in printed
    assert re.search(r"print\(error\)  # (.*)", source)[1] in printed
