"""How results depend on settings. Settings that are not shown are each at their best."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.errors import UsageError, unknown
from rljax.plots.figures import COLOURS, PathLike, canvas, distinguishing, literal, saved
from rljax.results.summary import ERRORS

if TYPE_CHECKING:
    from rljax.results.result import Result

_MOST_LEVELS = 24


def sensitivity(
    result: "Result", setting: str, path: PathLike = None, *, metric: str | None = None, axes: Axes | None = None
) -> Figure:
    """The metric against one setting, with 95% intervals: a line for each agent, or points after a random search."""
    table, metric = _best_at_each(result, metric, [setting])
    figure, axes = canvas(axes)
    numeric = _is_numeric(table[setting])
    names = list(dict.fromkeys(table.sort_index()[setting]))
    table["x"] = table[setting] if numeric else table[setting].map(names.index)
    lines = table.groupby(_series(table), sort=False)
    firsts = lines.head(1)[_series(table)]
    for position, ((_, line), name) in enumerate(zip(lines, distinguishing(firsts, slice(None)), strict=True)):
        line, colour = line.sort_values("x"), COLOURS[position % len(COLOURS)]
        finite = np.isfinite(line["mean"])
        style = "o-" if len(line) <= _MOST_LEVELS else "."
        axes.plot(line["x"], line["mean"].where(finite), style, color=colour, label=name)
        axes.vlines(line["x"][finite], line["mean_low"][finite], line["mean_high"][finite], color=colour, alpha=0.5)
        if not finite.all():
            edge = np.full((~finite).sum(), 0.98 if metric in ERRORS else 0.02)
            label = f"{name}: some runs failed"
            axes.plot(line["x"][~finite], edge, "x", color=colour, transform=axes.get_xaxis_transform(), label=label)
    if not numeric:
        axes.set_xticks(range(len(names)), list(map(literal, names)))
    elif _spans_decades(table[setting]):
        axes.set_xscale("log")
    axes.set(xlabel=literal(setting), ylabel=metric, title=_title(result, metric, [setting]))
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="small")
    return saved(figure, path)


def heatmap(result: "Result", x: str, y: str, path: PathLike = None, *, metric: str | None = None) -> Figure:
    """The metric over two settings, a panel for each agent. Brighter is better; grey or a cross is a failure."""
    if x == y:
        raise UsageError("a heat map needs two different settings")
    table, metric = _best_at_each(result, metric, [x, y])
    panels = list(table.groupby(_series(table), sort=True))
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((4.4 * columns + 1.2, 3.8 * rows + 0.4), layout="constrained")
    finite = table["mean"][np.isfinite(table["mean"])]
    scale: dict[str, Any] = {"cmap": "viridis_r" if metric in ERRORS else "viridis"}
    scale |= {"vmin": finite.min(), "vmax": finite.max()} if len(finite) else {"vmin": 0, "vmax": 1}
    scattered = all(_is_numeric(table[name]) for name in (x, y)) and max(table[[x, y]].nunique()) > _MOST_LEVELS
    for position, (key, panel) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, position + 1)
        painted = (_points if scattered else _cells)(axes, panel, x, y, scale)
        axes.set(xlabel=literal(x), ylabel=literal(y), title=", ".join(map(literal, key)))
    figure.colorbar(painted, ax=figure.axes, label=metric)
    figure.suptitle(_title(result, metric, [x, y]))
    return saved(figure, path)


def _cells(axes: Axes, panel: pd.DataFrame, x: str, y: str, scale: dict[str, Any]) -> Any:
    grid = panel.pivot(index=y, columns=x, values="mean")
    image = axes.imshow(np.ma.masked_invalid(grid.to_numpy()), origin="lower", aspect="auto", **scale)
    axes.set_facecolor("0.85")
    for axis, levels in ((axes.xaxis, grid.columns), (axes.yaxis, grid.index)):
        stride = -(-len(levels) // 8)
        axis.set_ticks(range(0, len(levels), stride), list(map(literal, levels[::stride])), fontsize="small")
    for (row, column), value in np.ndenumerate(grid.to_numpy()) if max(grid.shape) <= 8 else ():
        dark = np.isfinite(value) and sum(image.to_rgba(value)[:3]) < 1.4
        axes.text(column, row, literal(value), ha="center", va="center", size=8, color="white" if dark else "black")
    return image


def _points(axes: Axes, panel: pd.DataFrame, x: str, y: str, scale: dict[str, Any]) -> Any:
    finite = np.isfinite(panel["mean"])
    axes.plot(panel[x][~finite], panel[y][~finite], "x", color="0.5")
    axes.set(**{f"{axis}scale": "log" for axis, name in (("x", x), ("y", y)) if _spans_decades(panel[name])})
    return axes.scatter(panel[x][finite], panel[y][finite], c=panel["mean"][finite], **scale)


def _best_at_each(result: "Result", metric: str | None, settings: list[str]) -> tuple[pd.DataFrame, str]:
    for name in settings:
        if name not in result.configs.columns[2:]:
            raise unknown("varied setting", name, result.configs.columns[2:].tolist() or ["(none was varied)"])
    table = result.summary(metric, pool_envs=result.has_many_envs).dropna(subset=settings)
    if table.empty:
        raise UsageError(f"no configuration has a value of {' and '.join(settings)}; choose other settings")
    return table.drop_duplicates([*_series(table), *settings]).copy(), metric or result.metric


def _series(table: pd.DataFrame) -> list[str]:
    return ["env", "agent"] if "env" in table and table["env"].nunique() > 1 else ["agent"]


def _title(result: "Result", metric: str, shown: list[str]) -> str:
    hidden = [name for name in result.configs.columns[2:] if name not in shown and result.configs[name].nunique() > 1]
    return f"Mean {metric}" + (", at the best of the other settings" if hidden else "")


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "fi"


def _spans_decades(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.max() >= 25 * values.min())
