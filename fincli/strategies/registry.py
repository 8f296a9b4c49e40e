"""Strategy classes from what a user types: a built-in name, or `file.py:Class`."""

import hashlib
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType

from fincli.backtest.strategy import Strategy
from fincli.errors import FincliError, unknown

BUILT_IN = {
    "buy-and-hold": "weights:BuyAndHold",
    "sma-cross": "rules:SmaCross",
    "macd": "rules:Macd",
    "kdj-rsi": "rules:KdjRsi",
    "zmr": "rules:Zmr",
    "vol-target": "volatility:VolTarget",
    "long-short": "ranking:LongShort",
}


def resolve(spec: str) -> type[Strategy]:
    """The class for a built-in name or `file.py:Class`; `file.py` if it defines only one."""
    if spec.lower() in BUILT_IN:
        home, _, name = BUILT_IN[spec.lower()].partition(":")
        return getattr(import_module(f"fincli.strategies.{home}"), name)
    file, _, name = (spec, "", "") if spec.endswith(".py") else spec.rpartition(":")
    if not file.endswith(".py"):
        raise unknown("strategy", spec, [*BUILT_IN, "FILE.py:Class"])
    module = _import(Path(file).expanduser())
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Strategy) and value is not Strategy
    }
    own = [key for key, value in classes.items() if value.__module__ == module.__name__]
    if name in classes:
        return classes[name]
    if name in vars(module):
        raise FincliError(f"{name} in {file} is not a strategy; subclass fincli.Strategy.")
    if not own:
        raise FincliError(f"{file} defines no strategy; subclass fincli.Strategy in it.")
    if name:
        raise unknown(f"class in {file}", name, own)
    if len(own) > 1:
        raise FincliError(f"{file} defines {', '.join(own)}. Name one, as in {file}:{own[0]}.")
    return classes[own[0]]


def _import(path: Path) -> ModuleType:
    """Run a user's file as a module. Like a script, it can import its neighbours."""
    try:
        source, file = path.read_bytes(), path.resolve()
    except OSError as error:
        raise FincliError(f"Cannot read the strategy file {path}: {error.strerror}.") from None
    # Named by path, so that a file called `signal.py` shadows nothing.
    module = ModuleType(f"strategy_file_{hashlib.sha256(bytes(file)).hexdigest()[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        # Compiled from source: cached bytecode misses an edit made within the same second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        raise FincliError(f"{path}{_failure(error, str(file))}") from error
    return module


def _failure(error: BaseException, file: str) -> str:
    """Where in `file` the error arose, and what it said."""
    lines = [
        (frame.lineno, frame.line)
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == file
    ]
    reason = str(error)
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, reason = [(error.lineno, error.text)], error.msg
    where = "".join(f", line {number} (`{(text or '').strip()}`)" for number, text in lines[-1:])
    return f"{where}, failed to import: {type(error).__name__}: {reason}"
