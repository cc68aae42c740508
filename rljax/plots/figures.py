"""What all the plots share."""

import os
import textwrap
import warnings
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.base.errors import UsageError
from rljax.results.folder import writing
from rljax.results.text import label

PathLike = str | os.PathLike[str] | None
SMALL_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}
MOST_PANELS, _LONGEST_LINE = 12, 90


def canvas(axes: Axes | None, width: float = 8, height: float = 4.8) -> tuple[Any, Axes]:
    """The user's axes, or those of a new figure."""
    axes = axes or Figure((width, height), layout="constrained").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes.get_figure(root=True), axes


def panels(axes: Axes | None, number: int, height: float = 4.8) -> tuple[Any, list[Axes]]:
    """Axes for `number` environments, or the first `MOST_PANELS`: in a new figure, or within the user's axes."""
    number = min(number, MOST_PANELS)
    if number == 1:
        figure, axes = canvas(axes, 8, height)
        return figure, [axes]
    columns = 2 if number <= 4 else 3
    rows = -(-number // columns)
    if axes is None:
        figure = Figure((7 * columns, height * rows), layout="constrained")
        return figure, [canvas(figure.add_subplot(rows, columns, place + 1))[1] for place in range(number)]
    axes.set_axis_off()
    corners = (divmod(place, columns) for place in range(number))
    boxes = [((column + 0.1) / columns, 1 - (row + 0.65) / rows, 0.8 / columns, 0.6 / rows) for row, column in corners]
    return axes.get_figure(root=True), [canvas(axes.inset_axes(box))[1] for box in boxes]


def saved(figure: Figure, path: PathLike) -> Figure:
    if path is not None:
        formats = figure.canvas.get_supported_filetypes()
        if Path(path).suffix[1:].lower() not in formats:
            raise UsageError(f"cannot tell the picture format of {path}; end its name with .png, .svg or .pdf")
        with writing(Path(path)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            try:
                figure.savefig(path, dpi=130)
            except RuntimeError as error:  # as .pgf does without LaTeX
                raise UsageError(f"cannot draw {path}: {str(error).splitlines()[0]}; use .png, .svg or .pdf") from None
    return figure


def literal(text: Any, width: int = _LONGEST_LINE) -> str:
    """Text that Matplotlib shows whole and as it is: no mathematics, and no hiding of a leading underscore."""
    text = textwrap.fill(label(text), width, break_long_words=False, break_on_hyphens=False).replace("$", r"\$")
    return " " + text if text.startswith("_") else text
