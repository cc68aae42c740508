"""A grid with its values and policy arrows."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure

from rljax.envs.grids.world import CLIFF, FLOOR, MOVES, START, SYMBOLS, WALL, Gridworld
from rljax.plots.figures import PathLike, canvas, literal, saved
from rljax.results.grid_text import by_cell

CELL_COLOURS = np.array([to_rgb(colour) for colour in ("white", "#57c785", "#e8736c", "#b08968", "#333842", "#cfe3f7")])
"""By kind of cell."""
_MOST_WRITTEN, _MOST_ARROWS = 20, 64  # cells along the longer side


def grid(
    env: Gridworld,
    values: Any = None,
    policy: Any = None,
    path: PathLike = None,
    *,
    title: str | None = None,
    axes: Axes | None = None,
) -> Figure:
    """`values` is `[S]`. `policy` is `[S]` actions or `[S, 4]` probabilities; the likeliest actions get arrows."""
    layout, values, arrows = by_cell(env, values, policy)
    height, width = layout.shape
    side = min(0.8, 10 / max(layout.shape))
    figure, axes = canvas(axes, max(4, side * width + 1.4), max(2.2, side * height + 0.6))
    stood_on = (layout == FLOOR) | (layout == START)
    axes.imshow(CELL_COLOURS[layout], interpolation="nearest")
    if values is not None and np.isfinite(values[stood_on]).any():
        palette = ListedColormap(
            colormaps["YlGnBu"](np.linspace(0, 0.55, 256))
        )  # the light half, on which black text can be read
        shown = np.ma.masked_where(~stood_on | ~np.isfinite(values), values)
        figure.colorbar(axes.imshow(shown, cmap=palette, interpolation="nearest"), ax=axes, label="value", shrink=0.8)
    if max(layout.shape) <= _MOST_WRITTEN:
        _write_cells(axes, layout, values, stood_on)
    else:
        for kind, marker in ((START, "o"), (SYMBOLS.index("G"), "*")):
            axes.plot(*np.nonzero(layout == kind)[::-1], marker, color="#d55e00", markersize=9, clip_on=False)
    if arrows is not None and max(layout.shape) <= _MOST_ARROWS:
        inner = 0.24 if values is not None and max(layout.shape) <= _MOST_WRITTEN else 0.0
        row, column, action = np.nonzero(arrows & stood_on[..., None])
        down, right = np.array(MOVES)[action].T
        tails, reach = (column + inner * right, row + inner * down), 0.46 - inner
        units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy", "width": 0.04}
        axes.quiver(*tails, reach * right, reach * down, headwidth=4, headlength=3.5, headaxislength=3.2, **units)
    axes.set_title(literal(env.name if title is None else title))
    axes.set_axis_off()
    return saved(figure, path)


def _write_cells(axes: Axes, layout: np.ndarray, values: np.ndarray | None, stood_on: np.ndarray) -> None:
    height, width = layout.shape
    axes.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, color="0.6", linewidth=0.5, clip_on=False)
    axes.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, color="0.6", linewidth=0.5, clip_on=False)
    for (row, column), kind in np.ndenumerate(layout):
        if kind == START:
            axes.text(column - 0.44, row - 0.42, "S", va="top", size=9, weight="bold")
        elif kind not in (FLOOR, WALL):
            axes.text(
                column, row, SYMBOLS[kind], ha="center", va="center", size=9 if kind == CLIFF else 13, weight="bold"
            )
        if values is not None and stood_on[row, column]:
            axes.text(column, row, f"{values[row, column]:.3g}", ha="center", va="center", size=7.5)
