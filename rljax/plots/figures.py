"""What all the plots share."""

import os
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.errors import UsageError
from rljax.results.folder import writing
from rljax.results.text import cell

PathLike = str | os.PathLike[str] | None
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
"""Seven of Okabe and Ito's, which colour-blind readers can tell apart, and a brown."""


def canvas(axes: Axes | None, width: float = 8, height: float = 4.8) -> tuple[Any, Axes]:
    """The user's axes, or those of a new figure."""
    axes = axes or Figure((width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes.get_figure(root=True), axes


def saved(figure: Figure, path: PathLike) -> Figure:
    if path is not None:
        formats = figure.canvas.get_supported_filetypes()
        if Path(path).suffix[1:].lower() not in formats:
            raise UsageError(f"cannot tell the picture format of {path}; end its name with .png, .svg or .pdf")
        with writing(Path(path)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, dpi=130)
    return figure


def literal(text: Any) -> str:
    """Text that Matplotlib shows as it is: no mathematics, and no hiding of a leading underscore."""
    text = cell(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def distinguishing(labels: pd.DataFrame, rows: Any) -> list[str]:
    """A short name for each of some `rows`, from the columns in which any rows differ."""
    columns = [name for name in labels if labels[name].nunique(dropna=False) > 1] or ["agent"]

    def part(name: Any, value: Any) -> str:
        return cell(value)[:40] if name in ("env", "agent") else f"{name}={cell(value)}"

    records = labels.iloc[rows].to_dict("records")
    return [literal(", ".join(part(name, row[name]) for name in columns if cell(row.get(name)))) for row in records]
