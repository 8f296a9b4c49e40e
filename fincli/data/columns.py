"""What vendors call their columns. Under each role the best name comes first."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping

from fincli.errors import FincliError, unknown

Vocabulary = Mapping[str, list[str]]


def _words(**roles: str) -> dict[str, list[str]]:
    return {role: names.split() for role, names in roles.items()}


_ASSET = "asset ticker symbol tickers symbols tic sym instrument security stock pair code"
_DATES = "date tradedate tradingdate day datum data fecha 日付 日期 дата"
_TIMES = f"datetime timestamp {_DATES} time ts dt unix epoch gmttime localtime zeit"
_CLOCK = "time timeofday hour uhrzeit zeit czas heure hora"
_RELEASES = (
    "publishedat published publishedutc timepublished publisheddate publishdate pubdate "
    f"releasedat releasetime createdat created postedat {_TIMES}"
)

PRICES = _words(
    time=f"timeopen opentime {_TIMES} t",
    clock=_CLOCK,
    asset=_ASSET,
    open="open openprice openingprice pxopen first erster eroffnung eroffnungskurs otwarcie "
    "ouverture ouv apertura abertura 始値 开盘 o",
    high="high highprice pxhigh max hoch najwyzszy haut plushaut maximo maxima massimo 高値 最高 h",
    low="low lowprice pxlow min tief najnizszy bas plusbas minimo minima 安値 最低 l",
    close="close closeprice closingprice closelast pxlast schlusskurs schluss zamkniecie cloture "
    "cierre fechamento chiusura 終値 收盘 last lastprice zuletzt dernier ultimo settle price "
    "kurs c",
    adj_close="adjclose adjustedclose closeadj adjcloseprice adjusted",
    volume="volume tickvol tickvolume vol totalvolume pxvolume sharestraded totaltradedquantity "
    "stucke volumen wolumen 出来高 成交量 v",
    dividend="dividends dividend dividendamount divcash exdividend",
    split="stocksplits splitcoefficient splitfactor splitratio splits split",
)
ACTIONS = _words(
    time="exdate exdividenddate exeffdate executiondate effectivedate delistingdate delisted "
    f"delistedon {_DATES}",
    asset=_ASSET,
    kind="kind action event actiontype type",
    value="value",
    split="ratio splitratio stocksplits splitfactor splitcoefficient splits split",
    split_from="splitfrom",
    split_to="splitto",
    dividend="dividends dividend cashamount dividendamount divcash amount",
    price="delistingprice finalprice price",
)
WEIGHTS = _words(time=_TIMES, clock=_CLOCK, asset=_ASSET, weight="weight weights targetweight")
FORECASTS = _words(time="madeat", clock=_CLOCK, asset=_ASSET, mean="mean", std="std stdev sigma")
NEWS = _words(
    time=_RELEASES,
    clock=_CLOCK,
    asset=_ASSET,
    text="text headline title fulltext tweet post message content body summary description",
)
FUNDAMENTALS = _words(
    time="acceptedat accepted acceptancedatetime accepteddate publishedat filedat",
    filed="filed filingdate fileddate datefiled publishdate",
    asset=_ASSET,
    concept="concept tag metric item field indicator",
    value="value val amount",
    period_start="periodstart startdate start",
    period_end="periodend enddate end fiscaldateending reportdate periodofreport period date",
    unit="unit units uom currency",
    form="form formtype",
)
AUDIO = _words(
    time=f"endedat {_RELEASES} startedat",
    clock=_CLOCK,
    asset=_ASSET,
    path="path file filename audio audiofile audiopath recording",
    duration="duration seconds durationseconds",
    text="text transcript",
)
BOOKS = _words(time=f"tsrecv {_TIMES} tsevent", clock=_CLOCK, asset=_ASSET)
TRADES = _words(
    time=f"tsrecv {_TIMES} tsevent transacttime",
    clock=_CLOCK,
    asset=_ASSET,
    price="price px",
    size="size quantity qty volume amount shares",
    side="aggressor side takerside",
)

# Roles that hold text even when it looks like a number, such as the ticker 0700.
TEXT_ROLES = {"asset", "clock", "text", "path", "concept", "unit", "form", "kind", "side"}
_ROLES = {*PRICES, *ACTIONS, *NEWS, *FUNDAMENTALS, *AUDIO, *TRADES}
_ROLE_ALIASES = {"date": "time", "published_at": "time", "ticker": "asset", "symbol": "asset"}


def plain(name: object) -> str:
    """A column's name without case, accents, punctuation, a unit in brackets or a list number."""
    text = re.sub(r"^\d\. |(?<=\w)\s*[(\[][^)\]]*[)\]]\s*$", "", str(name).strip())
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", text).casefold())


def asset_key(name: object) -> str:
    """What two spellings of one ticker share."""
    text = unicodedata.normalize("NFKC", str(name)).strip().upper()
    return text.removeprefix("$").removesuffix(".US").rstrip(".")


def finder(names: Iterable[str]) -> Callable[[object], int | None]:
    """Gives a ticker's place in `names`. Failing a closer match, BRK.B is BRK-B and BTC/USD is
    BTC-USD or BTCUSD; but BRKB may be another stock.
    """

    def keys(name: object) -> tuple[str, str, str]:
        key = asset_key(name)
        loose = re.sub(r"-(?=USD[TC]?$)", "", re.sub(r"[./_]", "-", key))
        return str(name), key, loose

    known = [keys(name) for name in names]
    places = [{each[at]: place for place, each in enumerate(known)} for at in range(3)]
    return lambda name: next(
        (each[key] for each, key in zip(places, keys(name), strict=True) if key in each), None
    )


def parse_choices(columns: str | Mapping[str, str] | None) -> dict[str, str]:
    """`--columns close=Last,time=Day` as {role: column}. An empty column means none."""
    if isinstance(columns, str):
        pairs = [part.partition("=") for part in columns.split(",")]
        if not all(equals for _, equals, _ in pairs):
            raise FincliError(f"--columns is {columns!r}. Write role=column, as in close=Last.")
        columns = {role: name for role, _, name in pairs}
    choices = {}
    for given, name in (columns or {}).items():
        role = given.strip().lower().replace(" ", "_")
        role = _ROLE_ALIASES.get(role, role)
        if role not in _ROLES:
            raise unknown("role in --columns", given, sorted(_ROLES))
        choices[role] = str(name or "").strip()
    return choices
