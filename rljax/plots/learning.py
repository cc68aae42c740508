"""Learning curves."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import special

from rljax.errors import unknown
from rljax.plots.figures import COLOURS, PathLike, canvas, distinguishing, literal, saved

if TYPE_CHECKING:
    from rljax.results.result import Result

_MOST_IN_GREY = 500
_RUNS_AT_ONCE = 2**14
_TITLES = {"return": "return per episode", "length": "steps per episode", "episodes": "episodes per window"}


def curves(
    result: "Result",
    path: PathLike = None,
    *,
    curve: str | None = None,
    metric: str | None = None,
    top: int = len(COLOURS),
    pool_envs: bool | None = None,
    axes: Axes | None = None,
) -> Figure:
    """The mean over seeds of one of `result.curves`: the `top` configurations with 95% bands, and others in grey."""
    curve = curve or ("value_error" if result.metric == "value_error" else "return")
    if curve not in result.curves:
        raise unknown("curve", curve, result.curves)
    pool_envs = result.has_many_envs if pool_envs is None else pool_envs
    labels, runs = result.samples(pool_envs)
    order, x = result.ranking(metric, pool_envs=pool_envs), result.curve_x
    best, rest = order[:top], order[top :: max(1, -(-(len(order) - top) // _MOST_IN_GREY))]
    figure, axes = canvas(axes, 8, 4.6 + 0.2 * -(-len(best) // 2))
    means = []
    for position, (row, name) in enumerate(zip(best, distinguishing(labels, best), strict=True)):
        mean, margin = _mean_and_margin(result.curves[curve], runs[row])
        failed = int(result.columns["diverged"][runs[row]].sum())
        colour, style = COLOURS[position % len(COLOURS)], ("-", "--", ":")[position // len(COLOURS) % 3]
        label = name + (f" ({failed} diverged)" if failed else "")
        seen = np.isfinite(mean)
        marker = "." if seen.sum() < 15 else ""
        axes.plot(x[seen], mean[seen], style, marker=marker, color=colour, label=label, zorder=3 - position / len(best))
        axes.fill_between(x[seen], (mean - margin)[seen], (mean + margin)[seen], color=colour, alpha=0.2, linewidth=0)
        means.append(mean)
    if len(rest):
        lines = [np.column_stack([x, _mean_and_margin(result.curves[curve], runs[row])[0]]) for row in rest]
        others = f"{len(order) - top:,} others" + ("" if len(rest) == len(order) - top else f" ({len(rest)} drawn)")
        axes.add_collection(LineCollection(lines, colors="0.8", linewidths=0.6, zorder=0, label=others))
        axes.autoscale_view()
    if curve in ("return", "length"):
        _zoom_past_the_start(axes, np.array(means))
    worlds = result.configs["env"].unique()
    title = literal(worlds[0]) if len(worlds) == 1 else f"{len(worlds):,} environments"
    axes.set(xlabel=result.curve_unit, ylabel=literal(_TITLES.get(curve, curve)), xlim=(0, x[-1]))
    axes.set_title(f"{title}: mean of {runs.shape[1]:,} runs, with 95% bands" if runs.shape[1] > 1 else title)
    axes.grid(alpha=0.25)
    columns = 2 if max(len(str(line.get_label())) for line in axes.lines) < 50 else 1
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=columns, frameon=False, fontsize="small")
    return saved(figure, path)


def _mean_and_margin(values: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each point, over the runs that have a value there, with the half width of a t interval."""
    sums: Any = 0
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for first in range(0, len(runs), _RUNS_AT_ONCE):
            part = values[runs[first : first + _RUNS_AT_ONCE]].astype(float)
            sums += np.array([(~np.isnan(part)).sum(axis=0), np.nansum(part, axis=0), np.nansum(part**2, axis=0)])
        count, mean = sums[0], sums[1] / sums[0]
        error = np.sqrt(np.maximum(sums[2] / count - mean**2, 0) / (count - 1))
        return mean, special.stdtrit(count - 1, 0.975) * error


def _zoom_past_the_start(axes: Axes, means: np.ndarray) -> None:
    """The first few windows can be a hundred times worse than the rest, and would flatten all that follows."""
    later = means[:, means.shape[1] // 10 :]
    later, whole = later[np.isfinite(later)], means[np.isfinite(means)]
    if later.size and 0 < 3 * np.ptp(later) < np.ptp(whole):
        room = 0.6 * np.ptp(later)
        axes.set_ylim(max(later.min() - room, whole.min() - room / 8), min(later.max() + room, whole.max() + room / 8))
