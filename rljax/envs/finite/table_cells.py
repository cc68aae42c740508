"""What the cells of a transition table say: numbers, flags and names."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

from rljax.base.errors import UsageError
from rljax.envs.finite.table_text import Columns
from rljax.mdp.names import quoted

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y", "x", "wahr", "vrai"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n", "", "falsch", "faux"), False)
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 may be about one, or about a thousand
_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_WHOLE = re.compile(r"([+-]?(?:0|[1-9]\d{0,17}))(?:\.0+)?")
_PAIR = re.compile(r"[(\[]\s*(-?\d{1,18}(?:\s*[,;]\s*-?\d{1,18})+)\s*[)\]]")


def converted(columns: Columns, role: str, convert: Callable[[str], Any]) -> list[Any]:
    """A column's values. `convert` raises `ValueError` with the mend, and sees each distinct cell once."""
    cells = columns.cells[role]
    values = dict.fromkeys(cells)
    for cell in values:
        try:
            values[cell] = convert(cell)
        except ValueError as error:
            place = f"line {columns.lines[cells.index(cell)]}: the {role.replace('_', ' ')}"
            raise UsageError(f"{place} is {quoted(cell) if cell else 'empty'}; {error}") from None
    return [values[cell] for cell in cells]


def decimal_mark(probabilities: Iterable[str], rewards: Iterable[str], separator: str) -> str:
    """The mark that a table's plain numbers agree on, or nothing."""
    plain = {*probabilities, *(cell for cell in set(rewards) if not _ONE_GROUP.fullmatch(_bare(cell)))}
    marks = {found[1] for cell in plain if (found := re.search(r"([.,])[^.,]*$", cell)) and cell.count(found[1]) == 1}
    return marks.pop() if len(marks) == 1 else "" if marks or separator == ";" else "?"


def number(cell: str, mark: str) -> float:
    """From 0.25, 0,25, 1/4, 25% or 1,250.5. `mark` is as `decimal_mark` gives it: "?" takes a point for decimal."""
    text = _bare(cell)
    if single := _ONE_GROUP.fullmatch(text):
        if not mark or (mark, single[1]) == ("?", ","):
            decimal, whole = f"{text.replace(',', '.')}0", text.replace(single[1], "")
            raise ValueError(f"that can be read two ways, so write {whole} or {decimal}")
        text = text if mark in (single[1], "?") else text.replace(single[1], "")
    elif groups := _GROUPS.fullmatch(text):
        text = text.replace(groups[1], "")
    top, slash, bottom = text.replace(",", ".").removesuffix("%").partition("/")
    try:
        value = float(top) / (float(bottom) if slash else 1) / (100 if text.endswith("%") else 1)
    except (ValueError, ZeroDivisionError):
        value = float("nan")
    if not value < float("inf"):
        raise ValueError("write a number, such as 0.25 or 1/4")
    return value


def flag(cell: str) -> bool:
    if (value := _FLAGS.get(re.sub(r"[.,]0+$", "", cell.lower()))) is None:
        raise ValueError("write true or false, or 1 or 0")
    return value


def name(cell: str) -> Any:
    """A whole number, a tuple of them such as (0, 3), or else text."""
    if not cell:
        raise ValueError("fill it in on every line")
    if whole := _WHOLE.fullmatch(cell.replace("\u2212", "-")):
        return int(whole[1])
    if pair := _PAIR.fullmatch(cell):
        return tuple(map(int, re.split("[,;]", pair[1])))
    return " ".join(cell.split())


def _bare(cell: str) -> str:
    """Without a currency, and with plain spaces and a plain minus, which accountants write as brackets."""
    cell = unicodedata.normalize("NFKC", cell)
    text = " ".join(re.sub("[$\u20ac\u00a3]", "", re.sub("[\u2212\u2013]", "-", cell)).split())
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text
