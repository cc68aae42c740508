"""What the symbols of a map mean."""

from collections.abc import Mapping
from typing import Any

from rljax.base.errors import UsageError, unknown
from rljax.envs.grids.world import CLIFF, FLOOR, GOAL, HOLE, START, WALL

KINDS = {"floor": FLOOR, "wall": WALL, "start": START, "goal": GOAL, "hole": HOLE, "cliff": CLIFF}
STANDARD = (
    {"S": START, "G": GOAL, "H": HOLE, "C": CLIFF} | dict.fromkeys("#X@%", WALL) | dict.fromkeys((".", "F", ""), FLOOR)
)
MOVING_AI = dict.fromkeys(".GS", FLOOR) | dict.fromkeys("@OTW", WALL)
LegendLike = str | Mapping[Any, str] | None


class Legend:
    """A user's symbols, as "1=wall,0=floor" or a mapping, on top of a format's own."""

    def __init__(self, given: LegendLike = None, defaults: Mapping[str, int] = STANDARD) -> None:
        self.defaults = defaults
        self.given: dict[str, int] = {}
        for symbol, kind in _pairs(given) if isinstance(given, str) else (given or {}).items():
            symbol, kind = "" if symbol == "space" else _plain(symbol), str(kind).strip().lower()
            if kind not in KINDS:
                raise unknown("kind of cell", kind, KINDS)
            if self.given.setdefault(symbol, KINDS[kind]) != KINDS[kind]:
                raise UsageError(f"the legend gives {symbol!r} two meanings; keep one")

    def kind(self, symbol: Any) -> int | None:
        """The kind of cell, if the symbol has one. Letter case matters only where the legend uses both."""
        symbol = _plain(symbol)
        return self.given.get(symbol, self.given.get(symbol.swapcase(), self.defaults.get(symbol.upper())))

    def names(self, symbol: str) -> bool:
        """Whether the user gave `symbol` a meaning."""
        return symbol in self.given or symbol.swapcase() in self.given


def _pairs(text: str) -> list[tuple[str, str]]:
    entries = [entry.rpartition("=") for entry in text.split(",") if entry.strip()]
    if not all(equals for _, equals, _ in entries):
        raise UsageError(f"cannot read the legend {text!r}; write it as 1=wall,0=floor,F=goal")
    return [(symbol.strip(), kind) for symbol, _, kind in entries]


def _plain(symbol: Any) -> str:
    """One spelling for a blank, and one for each number: 1, 1.0, True and 1.000e+00 are the same."""
    try:
        return f"{float(symbol) + 0:.15g}"
    except ValueError:
        return str(symbol).strip()
