"""Keeping users' text as text, and settings short."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from rljax.errors import printable


def cell(value: Any) -> str:
    """A label or a number, as a person reads it."""
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value:.4g}"
    return printable(value)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Names that a spreadsheet would run as formulas get a leading apostrophe."""
    risky = {
        column: {name: f"'{name}" for name in table[column].unique() if re.match(r"[=+\-@\t\r]", name)}
        for column in ("env", "agent")
    }
    guarded = {column: table[column].replace(names) for column, names in risky.items() if names}
    table.assign(**guarded).to_csv(path, index=False, lineterminator="\n", errors="backslashreplace")
