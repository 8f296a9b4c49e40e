from dataclasses import dataclass
from typing import Literal

import pytest

from fincli import FincliError
from fincli.params import parse


@dataclass
class Settings:
    look_back: int = 1
    share: float | None = None
    short: bool = False
    mode: Literal["fast", "slow"] = "fast"
    spans: tuple[int, ...] = ()
    pair: tuple[str, int] = ("a", 1)
    table: "OnlyForTypeCheckers | None" = None  # noqa: F821


def test_text_takes_each_fields_type():
    given = {"look-back": "3", "share": "none", "short": "Yes", "mode": "SLOW", "spans": "1, 2"}
    assert Settings(**parse(Settings, given)) == Settings(3, None, True, "slow", (1, 2))
    assert parse(Settings, {"pair": "b,2"}) == {"pair": ("b", 2)}
    assert parse(Settings, {"share": "0.5", "look_back": 7}) == {"share": 0.5, "look_back": 7}


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("look_back", "2.5", "a whole number"),
        ("share", "nan", "a number or none"),
        ("short", "maybe", "true or false"),
        ("mode", "medium", "one of fast, slow"),
        ("spans", "1,x", "comma-separated"),
        ("lookback", "1", "Use one of: look_back"),
    ],
)
def test_a_bad_parameter_gets_the_fix(name, text, fix):
    with pytest.raises(FincliError, match=fix):
        parse(Settings, {name: text})
