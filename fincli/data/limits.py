"""How much input fincli takes. Each limit is tested before the memory is spent."""

from fincli.errors import FincliError

CELLS = 50_000_000  # bars x assets in a market: 2 GB


def check(amount: int, limit: int, what: object, unit: str) -> None:
    if amount > limit:
        raise FincliError(
            f"{what} is too large: it passes the limit of {limit:,} {unit}. "
            "Cut it to fewer assets or dates, or use longer bars."
        )
