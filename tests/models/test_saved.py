import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from fincli.data.splits import split
from fincli.errors import FincliError
from fincli.models import registry, saved
from fincli.models.base import State
from fincli.models.msjd.predictor import Msjd
from tests.models.cases import QUICK, altered, assert_same, market_of

MARKET = market_of(200)
SPLIT = split(MARKET)


def models(home):
    return [file for file in (home / "models").iterdir() if "forecast" not in file.name]


def test_a_saved_model_serves_new_test_data_and_equals_a_fresh_one(monkeypatch):
    later = altered(MARKET, SPLIT.test.start)
    fresh = registry.forecast("msjd", later, SPLIT, QUICK, reuse=False)
    first = registry.forecast("msjd", MARKET, SPLIT, QUICK)
    monkeypatch.setattr(Msjd, "learn", None)
    reused = registry.forecast("msjd", later, SPLIT, QUICK)
    assert_same(reused, fresh)
    assert reused.notes == fresh.notes
    assert (reused.std[-1] != first.std[-1]).all()


def test_a_repeat_in_another_process_loads_no_torch():
    first = registry.forecast("msjd", MARKET, SPLIT, QUICK)
    script = (
        "import sys\n"
        "from tests.models.cases import QUICK, market_of\n"
        "from fincli.data.splits import split\n"
        "from fincli.models import registry\n"
        "market = market_of(200)\n"
        "forecast = registry.forecast('msjd', market, split(market), QUICK)\n"
        "print(forecast.std.sum(), 'torch' in sys.modules, 'transformers' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert printed.stdout.decode().split() == [str(first.std.sum()), "False", "False"]


def test_data_periods_settings_seed_and_code_each_make_a_new_model(home, monkeypatch):
    requests = [
        (MARKET, SPLIT, QUICK, 0),
        (altered(MARKET, SPLIT.test.start - 1), SPLIT, QUICK, 0),
        (MARKET, SPLIT._replace(train=slice(5, SPLIT.train.stop)), QUICK, 0),
        (MARKET, SPLIT, QUICK | {"width": 4}, 0),
        (MARKET, SPLIT, QUICK, 1),
    ]
    for count, (market, parts, params, seed) in enumerate(requests, 1):
        registry.fit("msjd", market, parts, params, seed=seed)
        assert len(models(home)) == count
    registry.fit("msjd", MARKET, SPLIT, QUICK | {"width": "8", "patience": "2"})
    assert len(models(home)) == 5
    monkeypatch.setattr(saved, "_code", lambda model: "edited")
    registry.fit("msjd", MARKET, SPLIT, QUICK)
    assert len(models(home)) == 6


def test_without_reuse_nothing_is_written(home):
    registry.forecast("garch", MARKET, SPLIT, reuse=False)
    assert not home.exists()


def test_damaged_files_and_other_formats_are_made_again(home):
    first = registry.forecast("garch", MARKET, SPLIT)
    files = list((home / "models").iterdir())
    assert len(files) == 2
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert_same(registry.forecast("garch", MARKET, SPLIT), first)
    for file in files:
        safetensors.numpy.save_file({"other": np.ones(1)}, file, {"format": "0"})
    assert_same(registry.forecast("garch", MARKET, SPLIT), first)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(monkeypatch):
    file = saved.path("model")
    saved.write(file, State({"a": np.arange(3.0)}, {"version": 1}))

    def fail(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fail)
    with pytest.raises(FincliError, match=r"No space left.*FINCLI_HOME"):
        saved.write(file, State({"a": np.zeros(3)}, {"version": 2}))
    assert list(file.parent.iterdir()) == [file]
    assert saved.read(file).facts == {"version": 1}
