import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/pytorch.md"


def test_the_examples_run_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    exec(source, {})
    printed = capsys.readouterr().out
    assert "for 10 tokens at rank 4" in printed
    assert re.search(r"print\(error\)  # (.*)", source)[1] in printed
