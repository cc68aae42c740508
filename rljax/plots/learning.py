"""Learning curves."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rljax import stats
from rljax.base.errors import UsageError, unknown
from rljax.plots.colours import COLOURS, Palette
from rljax.plots.figures import SMALL_LEGEND, PathLike, literal, panels, saved
from rljax.results.lines import mean_curve, tolerance_band
from rljax.results.metrics import CURVES
from rljax.results.summary import Ranking
from rljax.results.text import cell, names_of
from rljax.settings import checked, count

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_MOST_IN_GREY = 500
_NAMES = {**CURVES, "episodes": "episodes a window"}
_CURVE_OF = {"final_return": "return", "mean_return": "return", "mean_length": "length"}
_CURVE_OF |= {"final_reward": "reward", "mean_reward": "reward"}


def curves(
    result: "Findings",
    path: PathLike = None,
    *,
    curve: str | None = None,
    metric: str | None = None,
    top: int = len(COLOURS),
    pool_envs: bool | None = None,
    tolerance: float | None = None,
    axes: Axes | None = None,
) -> Figure:
    """A panel for each environment: the `top` configurations' mean curves with 95% bands, and the others in grey.

    `curve` is "score" or one of `result.curves`; by default, that of the metric. With `tolerance`, such as 0.9, a
    band holds that share of single runs, where it otherwise holds their mean.
    """
    ranking = Ranking(result, result.samples(result.has_many_envs if pool_envs is None else pool_envs), metric)
    known, top = ["score"] * bool(result.tallies) + list(result.curves), checked("top", top, count(1))
    wanted = _CURVE_OF.get(ranking.metric.name, ranking.metric.name)
    curve = curve or next(name for name in (wanted, "score", "return") if name in known)
    if curve not in known:
        raise unknown("curve", curve, known)
    runs = ranking.found.runs.shape[1]
    tolerance = None if tolerance is None else checked("tolerance", tolerance, stats.confidence_level)
    if tolerance is not None and np.isnan(stats.tolerance(np.zeros(runs), tolerance).low):
        raise UsageError(f"{runs} runs are too few to tell where {tolerance:.0%} lie; use more seeds, or a lower share")
    worlds, palette = ranking.by_world(), Palette(result)
    figure, all_axes = panels(axes, len(worlds), 4.6 + 0.2 * min(top, max(map(len, worlds))))
    for panel, rows in zip(all_axes, worlds, strict=False):
        _draw(panel, result, curve, ranking, rows[:top], palette, tolerance)
        _draw_the_rest(panel, result, curve, ranking, rows[top:])
        _explain(panel, result, curve, ranking, rows, tolerance)
    if len(all_axes) < len(worlds):
        figure.suptitle(f"The first {len(all_axes)} of {len(worlds):,} environments")
    return saved(figure, path)


def _draw(
    axes: Axes,
    result: "Findings",
    curve: str,
    ranking: Ranking,
    rows: np.ndarray,
    palette: Palette,
    tolerance: float | None,
) -> None:
    found, x, means = ranking.found, result.curve_x, []
    names = names_of(found.labels.drop(columns="env", errors="ignore"), rows)
    for place, (row, name, colour) in enumerate(zip(rows, names, palette.of(found.labels.iloc[rows]), strict=True)):
        mean = (band := mean_curve(result, curve, found, row)).estimate
        failed, seen = int(result.columns["diverged"][found.runs[row]].sum()), np.isfinite(mean)
        label = literal(name + f" ({failed} diverged)" * bool(failed) + " (no value)" * (not seen.any()))
        marker = "." if seen.sum() < 15 else ""
        axes.plot(x[seen], mean[seen], marker=marker, color=colour, label=label, zorder=3 - place / len(rows))
        places, (_, low, high) = tolerance_band(result, curve, found.runs[row], tolerance) if tolerance else (x, band)
        axes.fill_between(places, low, high, color=colour, alpha=min(0.2, 0.6 / len(rows)), linewidth=0)
        if not failed or not place:
            means += [mean, *(np.interp(x, places, edge) for edge in (low, high) if tolerance)]
        if _marks_final_policies(curve, ranking):
            final = stats.estimate(ranking.values[row], "mean")
            axes.scatter(x[-1], final, 40, colour, marker="D", clip_on=False, zorder=4)
    _fit_view(axes, np.array(means), ranking.values[rows].mean(axis=1) if _marks_final_policies(curve, ranking) else [])


def _draw_the_rest(axes: Axes, result: "Findings", curve: str, ranking: Ranking, rows: np.ndarray) -> None:
    if len(rows):
        drawn, x = rows[:: -(-len(rows) // _MOST_IN_GREY)], result.curve_x
        lines = [np.column_stack([x, mean_curve(result, curve, ranking.found, row, band=False)[0]]) for row in drawn]
        others = f"{len(rows):,} others" + f" ({len(drawn)} drawn)" * (len(drawn) < len(rows))
        axes.add_collection(LineCollection(lines, colors="0.8", linewidths=0.6, zorder=0, label=others), autolim=False)


def _explain(
    axes: Axes, result: "Findings", curve: str, ranking: Ranking, rows: np.ndarray, tolerance: float | None
) -> None:
    found, end = ranking.found, result.curve_x[-1]
    runs = found.runs.shape[1]
    place = found.labels["env"].iloc[rows[0]] if "env" in found.labels else f"{found.worlds:,} environments"
    bands = ", with 95% bands" * (found.units(np.zeros(runs)).size > 1)
    bands = f", with bands that hold {tolerance:.0%} of runs" if tolerance else bands
    axes.set_title(literal(place + f": mean of {cell(float(runs))} runs" * (runs > 1) + bands, 70))
    height = result.score_name(found.runs[rows] // len(result.seeds)) if curve == "score" else _NAMES.get(curve, curve)
    axes.set(xlabel=result.curve_unit, ylabel=literal("score: " * (curve == "score") + height, 45), xlim=(0, end))
    axes.grid(alpha=0.25)
    if _marks_final_policies(curve, ranking):
        axes.scatter([], [], 40, "0.5", marker="D", label="greedy_return: the final policy")
    if not any(np.size(line.get_ydata()) for line in axes.lines):
        axes.text(0.5, 0.5, literal(f"No run has a value of {curve}"), ha="center", transform=axes.transAxes)
    columns = 2 if max(len(str(line.get_label())) for line in axes.lines) < 42 else 1
    title = literal(f"best first, by {ranking.metric.text}") if len(rows) > 1 else None
    axes.legend(title=title, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=columns, **SMALL_LEGEND)


def _marks_final_policies(curve: str, ranking: Ranking) -> bool:
    return ranking.metric.name == "greedy_return" and curve in ("score", "return")


def _fit_view(axes: Axes, means: np.ndarray, marks: np.ndarray | list[float]) -> None:
    """Fit the lines rather than wide bands. Losses early on can be a hundred times the rest, and would flatten it."""
    whole, later = (np.append(part, marks) for part in (means, means[:, means.shape[1] // 10 :]))
    whole, later = whole[np.isfinite(whole)], later[np.isfinite(later)]
    if not later.size or np.ptp(whole) <= 1e-6 * np.abs(whole).max():
        return
    reach = 3 * max(np.ptp(later), np.abs(later).max() / 2) or np.inf
    low, high = max(whole.min(), later.max() - reach), min(whole.max(), later.min() + reach)
    axes.set_ylim(low - (high - low) / 12, high + (high - low) / 12)
