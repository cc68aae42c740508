"""Keeping users' text as text, and settings short."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from rljax.base.errors import printable

_MOST_TYPED = 9  # digits


def cell(value: Any) -> str:
    """A measured number, as a person reads it."""
    if pd.isna(value):
        return ""
    if isinstance(value, float) and 0 < value < 1e-300:  # a regret that is too small to hold, and yet not 0
        return "<1e-300"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value:.4g}"
    return printable(value)


def label(value: Any) -> str:
    """A name or a setting, whole. Only a number that nobody typed, such as one drawn by a search, is shortened."""
    if pd.isna(value) or not isinstance(value, float):
        return cell(value)
    whole = f"{value:.12g}"
    if _digits(whole) <= _MOST_TYPED:
        return whole
    return next(text for digits in range(5, 13) if _digits(text := f"{value:.{digits}g}") >= 3)


def _digits(number: str) -> int:
    return len(re.sub(r"e.*|\D", "", number).strip("0"))


def names_of(labels: pd.DataFrame, rows: Any) -> list[str]:
    """A name for each of some `rows`, from the columns in which any rows differ."""
    columns = [name for name in labels if labels[name].nunique(dropna=False) > 1] or ["agent"]

    def part(name: Any, value: Any) -> str:
        return label(value) if name in ("env", "agent") else f"{name}={label(value) or 'none'}"

    def name(row: dict[Any, Any]) -> str:
        given = [column for column in columns if label(row[column])] or columns
        return ", ".join(part(column, row[column]) for column in given)

    return list(map(name, labels.iloc[rows].to_dict("records")))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Names that a spreadsheet would run as formulas get a leading apostrophe."""
    risky = {
        column: {name: f"'{name}" for name in table[column].unique() if re.match(r"[=+\-@\t\r]", name)}
        for column in table.columns.intersection(["env", "agent", "metric"])
    }
    guarded = {column: table[column].replace(names) for column, names in risky.items() if names}
    table.assign(**guarded).to_csv(path, index=False, lineterminator="\n", errors="backslashreplace")
