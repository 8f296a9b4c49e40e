"""`ctx` inside a compiled `on_bar`: the methods of `Context`, taught to Numba.

Names of assets, fields and periods are constants in the strategy's code, resolved as it compiles.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import (
    intrinsic,
    models,
    overload,
    overload_attribute,
    overload_method,
    register_model,
)

from fincli.backtest import series
from fincli.backtest.context import AUCTIONS, FIELDS, Bar, Prediction, last_day
from fincli.backtest.core import desk
from fincli.backtest.core.desk import ABSENT
from fincli.backtest.core.jit import prefetch, reinterpret
from fincli.backtest.core.state import NONE, sim_at
from fincli.backtest.simulation import hash_names
from fincli.errors import FincliError, unknown


class ContextType(types.Opaque):
    """At run time, the address of the engine's state."""


register_model(ContextType)(models.OpaqueModel)
context_at = reinterpret(ContextType("Context"))
_floats_at = reinterpret(types.CPointer(types.float64))
_OPTIONS = {"jit_options": {"forceinline": True, "error_model": "numpy"}, "strict": False}


class SeriesMissing(Exception):
    """The strategy asked for a table that Python has not computed yet."""


@intrinsic
def _address(typing_context: Any, ctx: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.intp))

    return types.intp(ctx), lower


def _method(function: Any) -> Any:
    """Make `function` the compiled method of its name."""
    name = function.__name__.removeprefix("_")
    overload_method(ContextType, name, prefer_literal=True, **_OPTIONS)(
        _with_signature(function, lambda *args, **kwargs: function)
    )
    return function


def _attribute(function: Any) -> Any:
    name = function.__name__.removeprefix("_")
    overload_attribute(ContextType, name, **_OPTIONS)(lambda ctx: function)
    return function


def _with_signature(source: Any, chooser: Any) -> Any:
    chooser.__wrapped__ = source
    return chooser


def _typed(chooser: Any) -> Any:
    """A compiled function whose body `chooser` picks from the types of its arguments."""

    def stub(*args: Any) -> Any: ...

    overload(stub, prefer_literal=True, **_OPTIONS)(chooser)
    return stub


def _is_absent(value: Any) -> bool:
    return value is None or isinstance(value, types.NoneType | types.Omitted)


def _constant(convert: Any) -> Any:
    """A compiled function that gives `convert(text)` for text written in the strategy's code."""

    def choose(value: Any) -> Any:
        if isinstance(value, types.Omitted | types.StringLiteral):
            text = value.value if isinstance(value, types.Omitted) else value.literal_value
        elif _is_absent(value):
            text = None
        else:
            raise TypingError("in a compiled strategy, write this argument as a string constant")
        try:
            number = convert(text)
        except FincliError as error:
            raise TypingError(str(error)) from None
        return lambda value: number

    return _typed(choose)


def _choice(kind: str, options: dict[Any, int]) -> Any:
    def convert(text: Any) -> int:
        if text not in options:
            raise unknown(kind, text, filter(None, options))
        return options[text]

    return _constant(convert)


_field = _choice("field", {name: i for i, name in enumerate(FIELDS)})
_period = _choice("period", {name: series.NAMES.index(name) for name in series.PERIODS})
_auction = _choice("value of at", AUCTIONS)
_last_day = _constant(last_day)


@_typed
def _or(value: Any, default: Any) -> Any:
    if _is_absent(value):
        return lambda value, default: default
    if isinstance(value, types.Optional):
        return lambda value, default: default if value is None else value + 0 * default
    return lambda value, default: value + 0 * default  # in the type of `default`


@_typed
def _column(ctx: Any, asset: Any) -> Any:
    if _is_absent(asset):
        return lambda ctx, asset: NONE
    if isinstance(asset, types.Integer):

        def by_column(ctx: Any, asset: int) -> int:
            if not 0 <= asset < sim_at(_address(ctx)).n_assets:
                raise FincliError("no asset has that column; count from 0 to ctx.n_assets - 1")
            return np.int64(asset)  # type: ignore[return-value]

        return by_column
    if not isinstance(asset, types.StringLiteral):
        raise TypingError("in a compiled strategy, an asset is a column or a string constant")
    key, message = int(hash_names([asset.literal_value])[0]), f"Unknown asset {asset.literal_value}"

    def by_name(ctx: Any, asset: str) -> int:
        sim = sim_at(_address(ctx))
        for i in range(sim.n_assets):
            if sim.names[i] == key:
                return i
        raise FincliError(message)

    return by_name


@_method
def _read(ctx: Any, name: int, window: int, cell: int) -> float:
    sim = sim_at(_address(ctx))
    for k in range(sim.n_series):
        entry = sim.series[k]
        if entry.window == window and entry.name == name:
            values = _floats_at(entry.values)
            prefetch(values, cell)
            return values[cell]
    sim.series[sim.n_series].name, sim.series[sim.n_series].window = name, window
    raise SeriesMissing


@_method
def _cell(ctx: Any, asset: Any) -> int:
    return ctx.index * ctx.n_assets + _column(ctx, asset)


def _add_indicator(name: str) -> None:
    code = series.NAMES.index(name)

    def read(ctx: Any, asset: Any, window: int) -> float:
        return ctx.read(code, window, ctx.cell(asset))

    read.__name__ = read.__qualname__ = name
    _method(read)


for _name in series.INDICATORS:
    _add_indicator(_name)
_MEAN, _STD = series.NAMES.index("forecast_mean"), series.NAMES.index("forecast_std")


@_attribute
def _index(ctx: Any) -> int:
    return sim_at(_address(ctx)).bar


@_attribute
def _n_assets(ctx: Any) -> int:
    return sim_at(_address(ctx)).n_assets


@_attribute
def _equity(ctx: Any) -> float:
    sim = sim_at(_address(ctx))
    return sim.curve[sim.bar - sim.first]


@_attribute
def _cash(ctx: Any) -> float:
    return sim_at(_address(ctx)).cash


@_method
def _position(ctx: Any, asset: Any) -> float:
    return sim_at(_address(ctx)).assets[_column(ctx, asset)].units


@_method
def _price(ctx: Any, asset: Any) -> float:
    price = sim_at(_address(ctx)).assets[_column(ctx, asset)].price
    return price if price > 0 else math.nan


@_method
def _weight(ctx: Any, asset: Any) -> float:
    held = sim_at(_address(ctx)).assets[_column(ctx, asset)]
    return held.units * held.price / ctx.equity


@_method
def _bar(ctx: Any, asset: Any) -> Bar:
    sim, at = sim_at(_address(ctx)), ctx.cell(asset)
    return Bar(sim.bar_open[at], sim.high[at], sim.low[at], sim.close[at], sim.bar_volume[at])


@_method
def _history(ctx: Any, asset: Any, bars: int, field: str = "close") -> np.ndarray:
    return desk.history(_address(ctx), _column(ctx, asset), np.int64(bars), _field(field))


@_method
def _ends(ctx: Any, period: str) -> bool:
    return ctx.read(_period(period), 0, ctx.index) > 0


@_method
def _forecast(ctx: Any, asset: Any) -> Prediction:
    return Prediction(ctx.read(_MEAN, 0, ctx.cell(asset)), ctx.read(_STD, 0, ctx.cell(asset)))


@_method
def _target(ctx: Any, asset: Any, weight: float) -> None:
    desk.target(_address(ctx), _column(ctx, asset), np.float64(weight))


@_method
def _targets(ctx: Any, weights: np.ndarray) -> None:
    desk.targets(_address(ctx), weights)


@_method
def _order(
    ctx: Any,
    asset: Any,
    quantity: float,
    limit: Any = None,
    stop: Any = None,
    stop_loss: Any = None,
    take_profit: Any = None,
    trail: Any = None,
    trail_share: Any = None,
    trailing_loss: Any = None,
    at: Any = None,
    until: Any = None,
    oco: Any = None,
    reduce_only: bool = False,
) -> int:
    return desk.place(
        _address(ctx),
        _column(ctx, asset),
        np.float64(quantity),
        _or(limit, ABSENT),
        _or(stop, ABSENT),
        _or(trail, ABSENT),
        _or(trail_share, ABSENT),
        _or(stop_loss, ABSENT),
        _or(take_profit, ABSENT),
        _or(trailing_loss, ABSENT),
        _auction(at),
        _last_day(until),
        _or(oco, NONE),
        bool(reduce_only),
    )


@_method
def _replace(
    ctx: Any, order_id: int, quantity: Any = None, limit: Any = None, stop: Any = None
) -> bool:
    terms = _or(quantity, ABSENT), _or(limit, ABSENT), _or(stop, ABSENT)
    return desk.replace(_address(ctx), np.int64(order_id), *terms)


@_method
def _cancel(ctx: Any, order_id: int) -> bool:
    return desk.cancel(_address(ctx), np.int64(order_id))


@_method
def _cancel_all(ctx: Any, asset: Any = None) -> None:
    desk.cancel_asset(_address(ctx), _column(ctx, asset))


@_method
def _is_working(ctx: Any, order_id: int) -> bool:
    return desk.is_working(_address(ctx), np.int64(order_id))
