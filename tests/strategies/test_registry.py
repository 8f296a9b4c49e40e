import sys

import pytest

from fincli import FincliError
from fincli.params import parse
from fincli.strategies.registry import BUILT_IN, resolve

SOURCE = """\
from __future__ import annotations
from typing import Literal
import fincli

class Mine(fincli.Strategy):
    side: Literal["long", "short"] = "long"
    window: int = 3

class Plain: ...
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_class_has_its_name_and_takes_its_own_defaults_as_text(name):
    strategy = resolve(name.upper())()
    assert strategy.name == name
    settings = {key: value for key, value in strategy.params.items() if key != "scores"}
    assert parse(type(strategy), {key: str(value) for key, value in settings.items()}) == settings


@pytest.mark.parametrize("spec", ["mine.py:Mine", "mine.py"])
def test_a_files_postponed_annotations_resolve(spec):
    parsed = parse(resolve(spec), {"side": "short", "window": "9"})
    assert parsed == {"side": "short", "window": 9}


def test_a_file_imports_its_neighbours_and_shadows_nothing(folder):
    (folder / "my_neighbour.py").write_text("WINDOW = 7")
    source = SOURCE.replace("import fincli", "import fincli, json, my_neighbour")
    (folder / "json.py").write_text(source.replace("= 3", "= my_neighbour.WINDOW"))
    assert resolve("json.py:Mine").window == 7
    assert hasattr(sys.modules["json"], "dumps")


def test_an_edit_is_seen_at_once(folder):
    assert resolve("mine.py").window == 3
    (folder / "mine.py").write_text(SOURCE.replace("= 3", "= 4"))
    assert resolve("mine.py").window == 4


@pytest.mark.parametrize(
    ("spec", "extra", "message"),
    [
        ("sma_cross", "", "Unknown strategy 'sma_cross'. Use one of: sma-cross"),
        ("other.py:Mine", "", "Cannot read the strategy file other.py"),
        ("mine.py:Mien", "", "Unknown class in mine.py 'Mien'. Use one of: Mine"),
        ("mine.py:Plain", "", "subclass fincli.Strategy"),
        ("mine.py", "del Mine", "defines no strategy"),
        ("mine.py", "class Other(Mine): ...", "defines Mine, Other. Name one"),
        ("mine.py", "x = 1 / 0", r"mine.py, line 10 \(`x = 1 / 0`\).*ZeroDivisionError"),
        ("mine.py", "def f(:", r"line 10 \(`def f\(:`\).*SyntaxError"),
        ("mine.py", "import nowhere_at_all", "line 10.*No module named 'nowhere_at_all'"),
        ("mine.py", "raise SystemExit(0)", "line 10.*SystemExit"),
    ],
)
def test_errors_name_the_cause(folder, spec, extra, message):
    (folder / "mine.py").write_text(SOURCE + extra)
    with pytest.raises(FincliError, match=message):
        resolve(spec)
