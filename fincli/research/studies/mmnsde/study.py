"""Every entrant on every case, beside the sampling floor. A finished fit is never run again."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fincli.errors import FincliError, unknown
from fincli.home import home
from fincli.models import saved
from fincli.models.base import State
from fincli.research.studies.mmnsde import cases, measures
from fincli.research.studies.mmnsde.cases import REAL, Case
from fincli.research.studies.mmnsde.processes import PROCESSES
from fincli.research.studies.mmnsde.recipe import Recipe

ENTRANTS = ("mmnsde", "plain", "likelihood", "dlinear")
"""MM-NSDE; a neural SDE with no state, trained alike; that SDE by likelihood alone; and DLinear."""

FLOOR = "floor"
FLOOR_DRAWS, MODEL_DRAWS = 50, 10
PLOTTED_STEPS = (10, 50)

_SHAPING = ("training", "mmnsde/awareness", "mmnsde/network", "mmnsde/rollout", "mmnsde/losses")


class Outcome(NamedTuple):
    """The mean `measures` of an entrant, or of the floor, on a case's held-out paths.

    `sample` [n, len(PLOTTED_STEPS), d] is one of its draws, or for the floor the held-out paths.
    """

    case: str
    entrant: str
    measures: dict[str, float]
    sample: np.ndarray


def run(
    names: Sequence[str] = (),
    entrants: Sequence[str] = ENTRANTS,
    recipe: Recipe | None = None,
    *,
    data: Path | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Iterator[Outcome]:
    """Each case's floor and then its entrants. With no `names`, every simulated case and the real
    series that the folder `data` holds."""
    recipe = recipe or Recipe()
    for entrant in entrants:
        if entrant not in ENTRANTS:
            raise unknown("entrant", entrant, ENTRANTS)
    if not 0 <= seed < 2**63:
        raise FincliError(f"The seed is {seed}; it must be from 0 to 2**63 - 1.")
    for build in _plan(names, data, seed):
        case = build()
        digest = hashlib.sha256(case.training.future.tobytes() + case.held_out.future.tobytes())
        for entrant in (FLOOR, *dict.fromkeys(entrants)):
            parts = [_code(), digest.hexdigest(), dataclasses.asdict(recipe), seed]
            key = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
            file = home() / "studies" / "mmnsde" / f"{case.name}-{entrant}-{key}.safetensors"
            state = saved.read(file)
            if state is None:
                state = trial(case, entrant, recipe, seed, device)
                saved.write(file, state)
            yield Outcome(case.name, entrant, state.facts, state.arrays["sample"])


def trial(case: Case, entrant: str, recipe: Recipe, seed: int, device: str) -> State:
    """Fit one entrant, or draw the floor, and measure it: the fields of an `Outcome`."""
    true = case.held_out.future
    if entrant == FLOOR:
        rng = np.random.default_rng(seed)
        scores = [measures.measure(true, case.again(rng)) for _ in range(FLOOR_DRAWS)]
        shown = true
    else:
        from fincli.models.training import choose_device, seeded
        from fincli.research.studies.mmnsde.entrants import Trainer

        trainer = Trainer(case, recipe, choose_device(device))
        with seeded(seed, trainer.device):
            draws = trainer.generate(trainer.fit(entrant), case.held_out, MODEL_DRAWS)
        scores, shown = [measures.measure(true, draw) for draw in draws], draws[0]
    means = {name: float(np.mean([each[name] for each in scores])) for name in measures.NAMES}
    return State({"sample": shown[:, np.array(PLOTTED_STEPS) - 1]}, means)


def _plan(names: Sequence[str], data: Path | None, seed: int) -> list[Callable[[], Case]]:
    """A builder for each case. Files are read now, so that a bad one stops nothing half done."""
    if data is not None and not data.is_dir():
        raise FincliError(
            f"--data {data} is not a folder. Name the one that holds the real series."
        )
    files = {name: file for name in REAL if data and (file := cases.find(name, data))}
    if data is not None and not files:
        raise FincliError(f"{data} holds none of {', '.join(REAL)}. Name files as in AAL.csv.")
    known = {name.lower(): name for name in (*PROCESSES, *REAL)}
    builders: dict[str, Callable[[], Case]] = {}
    for given in names or (*PROCESSES, *files):
        name = known.get(given.lower())
        if name is None:
            raise unknown("case", given, known.values())
        if name in PROCESSES:
            builders[name] = partial(cases.simulated, name, seed)
        elif name in files:
            builders[name] = partial(cases.real, name, cases.closes(name, files[name]))
        else:
            raise FincliError(f"{name} is a real series. Give --data a folder with {name}.csv.")
    return list(builders.values())


@cache
def _code() -> str:
    """A digest of all that shapes a result."""
    here, models = Path(__file__).parent, Path(saved.__file__).parent
    sources = [path for path in here.glob("*.py") if path.stem != "findings"]
    sources += [models / f"{name}.py" for name in _SHAPING]
    digest = hashlib.sha256(" ".join(map(version, ("torch", "geomloss", "numpy"))).encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()
