"""How results depend on settings. Settings that are not shown are each at their best."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.base.errors import UsageError, unknown
from rljax.plots.colours import GREY, Palette
from rljax.plots.figures import SMALL_LEGEND, PathLike, literal, panels, saved
from rljax.results.metrics import Metric
from rljax.results.text import cell

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_MOST_LEVELS = 24
_MARKERS, _DASHES = "osD^vPX*", ("-", "--", ":", "-.")


def sensitivity(
    result: "Findings", setting: str, path: PathLike = None, *, metric: str | None = None, axes: Axes | None = None
) -> Figure:
    """The metric against one setting, with 95% intervals: a line for each agent, or points after a random search."""
    table, ranked = _best_at_each(result, metric, [setting])
    numeric, names = _is_numeric(table[setting]), list(dict.fromkeys(table.sort_index()[setting]))
    table["x"] = table[setting] if numeric else table[setting].map(names.index)
    # A line passes through several configurations, so only its points have colours.
    table["colour"] = Palette(result).of(table, others=GREY)
    worlds = [rows for _, rows in table.sort_index().groupby("env", sort=False)] if "env" in table else [table]
    figure, all_axes = panels(axes, len(worlds))
    agents = list(result.configs["agent"].unique())
    for panel, rows in zip(all_axes, worlds, strict=False):
        for agent, line in rows.sort_values("x").groupby("agent", sort=False):
            _line(panel, line, literal(agent), agents.index(agent), ranked)
        if not numeric:
            panel.set_xticks(range(len(names)), list(map(literal, names)))
        elif _spans_decades(table[setting]):
            panel.set_xscale("log")
        place = f"{rows['env'].iloc[0]}: " if "env" in rows else ""
        title = literal(place + _title(result, ranked, [setting], rows), 70)
        panel.set(xlabel=literal(setting), ylabel=literal(ranked.text), title=title)
        panel.grid(alpha=0.25)
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, handlelength=3.5, **SMALL_LEGEND)
    return saved(figure, path)


def _line(axes: Axes, line: pd.DataFrame, name: str, number: int, metric: Metric) -> None:
    finite, joined = np.isfinite(line["mean"]), len(line) <= _MOST_LEVELS
    marker, dashes = _MARKERS[number % len(_MARKERS)], _DASHES[number % len(_DASHES)] if joined else ""
    axes.plot(line["x"], line["mean"].where(finite), marker=marker, ls=dashes, color="0.45", lw=1, ms=4, label=name)
    sound = line[finite]
    axes.vlines(sound["x"], sound["mean_low"], sound["mean_high"], colors=list(sound["colour"]), alpha=0.7)
    axes.scatter(sound["x"], sound["mean"], 45 if joined else 22, list(sound["colour"]), marker=marker, zorder=3)
    if not finite.all():
        edge, label = np.full((~finite).sum(), 0.5 - 0.48 * metric.sign), f"{name}: some runs failed"
        axes.plot(line["x"][~finite], edge, "x", color="0.3", transform=axes.get_xaxis_transform(), label=label)


def heatmap(result: "Findings", x: str, y: str, path: PathLike = None, *, metric: str | None = None) -> Figure:
    """The metric over two settings, a panel for each agent. Brighter is better; grey or a cross is a failure."""
    if x == y:
        raise UsageError("a heat map needs two different settings")
    table, ranked = _best_at_each(result, metric, [x, y])
    # Each world has a scale of its own.
    means = table["mean"].where(np.isfinite(table["mean"])).groupby(table.get("env", np.zeros(len(table))))
    table["least"], table["most"] = means.transform("min").fillna(0), means.transform("max").fillna(1)
    scale: dict[str, Any] = {"cmap": "viridis" if ranked.sign > 0 else "viridis_r"}
    parts = list(table.groupby(_series(table), sort=True))
    columns = min(3, len(parts))
    rows = -(-len(parts) // columns)
    figure = Figure((5.4 * columns + 0.2, 3.8 * rows + 0.4), layout="constrained")
    scattered = all(_is_numeric(table[name]) for name in (x, y)) and max(table[[x, y]].nunique()) > _MOST_LEVELS
    for position, (key, panel) in enumerate(parts):
        axes = figure.add_subplot(rows, columns, position + 1)
        scale |= {"vmin": panel["least"].iloc[0], "vmax": panel["most"].iloc[0]}
        figure.colorbar((_points if scattered else _cells)(axes, panel, x, y, scale), label=literal(ranked.text))
        axes.set(xlabel=literal(x), ylabel=literal(y), title=literal(", ".join(key), 40))
    figure.suptitle(literal(_title(result, ranked, [x, y], table), 50 * columns))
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
        axes.text(column, row, cell(value), ha="center", va="center", size=8, color="white" if dark else "black")
    return image


def _points(axes: Axes, panel: pd.DataFrame, x: str, y: str, scale: dict[str, Any]) -> Any:
    finite = np.isfinite(panel["mean"])
    axes.plot(panel[x][~finite], panel[y][~finite], "x", color="0.5")
    axes.set(**{f"{axis}scale": "log" for axis, name in (("x", x), ("y", y)) if _spans_decades(panel[name])})
    return axes.scatter(panel[x][finite], panel[y][finite], c=panel["mean"][finite], **scale)


def _best_at_each(result: "Findings", metric: str | None, settings: list[str]) -> tuple[pd.DataFrame, Metric]:
    for name in settings:
        if name not in result.configs.columns[2:]:
            raise unknown("varied setting", name, result.configs.columns[2:].tolist() or ["(none was varied)"])
    ranked = result.parsed(metric or result.metric)
    table = result.summary(ranked.text, pool_envs=result.has_many_envs).dropna(subset=settings)
    if table.empty:
        raise UsageError(f"no configuration has a value of {' and '.join(settings)}; choose other settings")
    return table.drop_duplicates([*_series(table), *settings]).copy(), ranked


def _series(table: pd.DataFrame) -> list[str]:
    return ["env", "agent"] if "env" in table and table["env"].nunique() > 1 else ["agent"]


def _title(result: "Findings", metric: Metric, shown: list[str], rows: pd.DataFrame) -> str:
    hidden = [name for name in result.configs.columns[2:] if name not in shown and result.configs[name].nunique() > 1]
    return (result.meaning(metric.text, rows.index) or metric.text) + (
        ", at the best of the other settings" if hidden else ""
    )


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "fi"


def _spans_decades(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.max() >= 25 * values.min())
