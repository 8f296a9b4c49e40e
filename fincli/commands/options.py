"""The options that describe an experiment, shared by `backtest` and `audit`."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fincli.errors import FincliError

if TYPE_CHECKING:
    from fincli.research.experiment import Experiment

Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def _panel(title: str) -> Callable[..., Any]:
    def option(text: str, metavar: str | None = None, *names: str) -> Any:
        return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=title)

    return option


_what, _data, _account = _panel("What to test"), _panel("Data"), _panel("Account")
_cost = _panel("Costs (each takes a number, or ASSET=number, and may be repeated)")
Texts = list[str] | None


def experiment(
    model: Annotated[str | None, _what("msjd, mmnsde, garch or constant.", "NAME")] = None,
    strategy: Annotated[
        str | None,
        _what(
            "buy-and-hold, sma-cross, macd, kdj-rsi, zmr, vol-target, long-short or FILE.py:Class.",
            "NAME",
        ),
    ] = None,
    weights: Annotated[Path | None, _what("A date column, and a column an asset.", "FILE")] = None,
    forecasts: Annotated[Path | None, _what("made_at, asset, mean and maybe std.", "FILE")] = None,
    param: Annotated[Texts, _what("A setting of the model or strategy.", "NAME=VALUE")] = None,
    start: Annotated[
        str | None, _what("First traded day. Earlier bars are history.", "DATE")
    ] = None,
    end: Annotated[str | None, _what("Last traded day.", "DATE")] = None,
    seed: Annotated[int, _what("For training and slippage.", "N")] = 0,
    device: Annotated[Literal["auto", "cpu", "cuda"], _what("Where a model runs.")] = "auto",
    asset: Annotated[Texts, _data("Repeat for several. By default, all in --data.", "NAME")] = None,
    data: Annotated[Path | None, _data("Prices: a file or a folder.", "PATH")] = None,
    actions: Annotated[list[Path] | None, _data("Splits, dividends, delistings.", "PATH")] = None,
    adjusted: Annotated[bool, _data("Vouch that prices are adjusted.", None, "--adjusted")] = False,
    news: Annotated[list[Path] | None, _data("News or posts.", "PATH")] = None,
    fundamentals: Annotated[list[Path] | None, _data("Filed figures.", "PATH")] = None,
    audio: Annotated[list[Path] | None, _data("A manifest of recordings.", "PATH")] = None,
    books: Annotated[list[Path] | None, _data("Order book snapshots.", "PATH")] = None,
    trades: Annotated[list[Path] | None, _data("The market's executions.", "PATH")] = None,
    columns: Annotated[str | None, _data("Which column is which.", "close=Last,...")] = None,
    date_format: Annotated[str | None, _data("Such as %d/%m/%Y.", "FORMAT")] = None,
    timezone: Annotated[str | None, _data("The zone of times that have none.", "ZONE")] = None,
    calendar: Annotated[Texts, _data("XNYS, crypto and so on, or ASSET=NAME.", "NAME")] = None,
    label: Annotated[
        Literal["start", "end"] | None, _data("Which end of an intraday bar its time marks.")
    ] = None,
    protocol: Annotated[
        Literal["realistic", "paper"], _account("The defaults that other flags override.")
    ] = "realistic",
    cash: Annotated[float | None, _account("Starting equity (100,000).", "X")] = None,
    leverage: Annotated[float | None, _account("Cap on gross exposure (5).", "X")] = None,
    max_short: Annotated[float | None, _account("Cap on all shorts (1).", "X")] = None,
    maintenance: Annotated[float | None, _account("Margin, of gross (0.1).", "X")] = None,
    margin_rate: Annotated[float | None, _account("Interest on the loan (0.05).", "X")] = None,
    cash_rate: Annotated[float | None, _account("Interest on cash (0).", "X")] = None,
    fill: Annotated[
        Literal["next-open", "close"] | None, _account("When a market order fills.")
    ] = None,
    whole_units: Annotated[
        bool, _account("No fractions of a unit.", None, "--whole-units")
    ] = False,
    fractional: Annotated[Texts, _account("An exception to --whole-units.", "ASSET")] = None,
    fee: Annotated[Texts, _cost("Share of traded value (0.001).", "X")] = None,
    slippage: Annotated[Texts, _cost("Deviation, as a share of price (0.0001).", "X")] = None,
    borrow_rate: Annotated[Texts, _cost("Interest on borrowed stock (0.005).", "X")] = None,
    spread: Annotated[Texts, _cost("Bid to ask, as a share of price (0).", "X")] = None,
    impact: Annotated[Texts, _cost("Times the root of the share of volume (0).", "X")] = None,
    volume_share: Annotated[
        Texts, _cost("Most of a bar's volume that fills (no cap).", "X")
    ] = None,
    unit_fee: Annotated[Texts, _cost("Money a unit (0).", "X")] = None,
    min_fee: Annotated[Texts, _cost("Money a fill, at least (0).", "X")] = None,
) -> "Experiment":
    _check_subject(model=model, strategy=strategy, weights=weights, forecasts=forecasts)
    from fincli.backtest.broker import Broker
    from fincli.data.loading import load
    from fincli.research.experiment import Experiment

    account = {"cash": cash, "leverage": leverage, "max_short": max_short, "fill": fill}
    account |= {"maintenance": maintenance, "margin_rate": margin_rate, "cash_rate": cash_rate}
    costs = {"fee": fee, "slippage": slippage, "borrow_rate": borrow_rate, "spread": spread}
    costs |= {"impact": impact, "volume_share": volume_share}
    costs |= {"unit_fee": unit_fee, "min_fee": min_fee}
    terms: dict[str, Any] = {name: value for name, value in account.items() if value is not None}
    terms |= {name: by_asset(name, texts, float) for name, texts in costs.items() if texts}
    make: Callable[..., Broker] = Broker.paper if protocol == "paper" else Broker
    whole = {"*": whole_units} | dict.fromkeys(fractional, False) if fractional else whole_units
    broker = make(seed=seed, whole_units=whole, **terms)
    params = pairs(param or [])

    reading = {"date_format": date_format, "timezone": timezone}
    market = load(
        asset,
        data,
        actions=actions,
        adjusted=adjusted,
        news=news,
        fundamentals=fundamentals,
        audio=audio,
        books=books,
        trades=trades,
        columns=columns,
        calendar=by_asset("calendar", calendar, str) if calendar else None,
        label=label,
        date_format=date_format,
        timezone=timezone,
    )
    return Experiment(
        market=market,
        broker=broker,
        protocol=protocol,
        model=model and model.lower(),
        strategy=strategy,
        weights=weights,
        forecasts=forecasts,
        params=params,
        start=start,
        end=end,
        device=device,
        reading=reading,
    )


def takes_experiment(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter by the options of `experiment`."""
    shared = inspect.signature(experiment).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    @functools.wraps(command)
    def call(**options: Any) -> None:
        described = {name: options.pop(name) for name in shared}
        command(experiment(**described), **options)

    parameters = [*shared.values(), *own]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def by_asset(name: str, texts: list[str], convert: Callable[[str], Any]) -> Any:
    """One value for all assets, or a mapping in which "*" stands for the rest."""
    values = {}
    for text in texts:
        asset, _, value = text.rpartition("=")
        try:
            values[asset or "*"] = convert(value)
        except ValueError:
            raise FincliError(
                f"--{name.replace('_', '-')} is {text!r}. Give a plain number, such as 0.001 for "
                "0.1%, or ASSET=number."
            ) from None
    return values["*"] if values.keys() == {"*"} else values


def pairs(texts: list[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise FincliError(f"--param {text} has no value. Write --param NAME=VALUE.")
    return {name.strip(): value.strip() for name, value in (text.split("=", 1) for text in texts)}


def _check_subject(**options: object) -> None:
    given = [name for name, value in options.items() if value is not None]
    if len(given) != 1 and given not in (["model", "strategy"], ["strategy", "forecasts"]):
        got = " and ".join(f"--{name}" for name in given)
        raise FincliError(
            (f"{got} cannot go together. " if given else "")
            + "Give one of --model, --strategy, --weights and --forecasts, "
            "as in: fincli backtest --model msjd --asset TSLA"
        )
