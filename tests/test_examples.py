"""The examples, and the Python in the manual, run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, capsys):
    result = runpy.run_path(str(path), run_name="__main__")["result"]
    assert len(result.trades) > 10
    assert re.search(r"Sharpe -?\d\.\d\d", capsys.readouterr().out)


@pytest.mark.parametrize("page", ["README.md", "docs/strategies.md"])
def test_python_in_the_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)))
    assert len(runpy.run_path(str(script))["result"].fills) > 0
