"""The base class of strategies."""

import dataclasses
import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

if TYPE_CHECKING:
    from fincli.backtest.broker import Broker
    from fincli.backtest.context import Context, Fill
    from fincli.data.market import Market

_Method = TypeVar("_Method", bound=Callable[..., None])


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclasses.dataclass(kw_only=True, eq=False)
class Strategy:
    """Subclass this and define either `on_bar` or `weights`. Annotated fields are parameters.

    Each run works on a copy, `result.strategy`, so no field or instance attribute carries over.
    """

    name: ClassVar[str] = "Strategy"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        fields = inspect.get_annotations(cls)
        for field in dataclasses.fields(cls):  # `fast = 5` in a subclass is a new default
            if field.name in vars(cls):
                fields.setdefault(field.name, field.type)
        for name, kind in fields.items():
            default = vars(cls).get(name)
            if type(default).__hash__ is None and "ClassVar" not in str(kind):  # such as a list
                setattr(cls, name, dataclasses.field(default_factory=partial(deepcopy, default)))
        cls.__annotations__ = fields
        # A subclass that adds nothing to the constructor keeps the one that it inherits.
        adds = bool(fields) or "__post_init__" in vars(cls)
        dataclasses.dataclass(cls, kw_only=True, eq=False, init=adds)

    def prepare(self, market: "Market", broker: "Broker", rows: slice) -> None:
        """Called once before a run, with the rows that it will trade.

        A strategy with `on_bar` gets the market as known at the first of those rows.
        """

    def on_bar(self, ctx: "Context") -> None:
        """Decide at a bar's close, seeing only the past."""
        raise NotImplementedError

    def on_fill(self, ctx: "Context", fill: "Fill") -> None:
        """Called before `on_bar`, once for each fill since the last decision."""

    def weights(self, market: "Market") -> Any:
        """Target weights, bars x assets. A row is decided at its close; NaN changes nothing."""
        raise NotImplementedError

    @property
    def params(self) -> dict[str, Any]:
        """The fields that hold plain values."""
        values = {field.name: getattr(self, field.name, ...) for field in dataclasses.fields(self)}
        values = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
        return {name: deepcopy(value) for name, value in values.items() if _is_plain(value)}

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the output, read after the run."""
        return ()


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def class_of(strategy: Strategy | type[Strategy]) -> type[Strategy]:
    return strategy if isinstance(strategy, type) else type(strategy)


def defines(strategy: Strategy | type[Strategy], method: str) -> bool:
    """Whether the strategy's class overrides `method`."""
    found = getattr(class_of(strategy), method)
    return callable(found) and found is not getattr(Strategy, method)


def compiled(method: _Method) -> _Method:
    """Mark `on_bar` for compiling with Numba. The same body also runs as plain Python."""
    method.is_compiled = True  # type: ignore[attr-defined]
    return method
