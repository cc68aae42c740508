"""The picture of a race."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from rljax.plots.colours import COLOURS, GREY
from rljax.plots.figures import SMALL_LEGEND, PathLike, canvas, literal, saved


def race(tuning: Any, path: PathLike = None, *, axes: Axes | None = None) -> Figure:
    """Each configuration of a `Tuning` up to the stage at which it was stopped, and the winner on its fresh seeds."""
    figure, axes = canvas(axes)
    stages, is_one_world = list(tuning.standings), len(tuning.confirmation.configs) == 1
    means = tuning.standings.replace([np.inf, -np.inf], np.nan).to_numpy()
    reached, places = np.isfinite(means).cumprod(axis=1).sum(axis=1), np.arange(len(stages))
    lines = [np.column_stack([places, row])[:length] for row, length in zip(means, reached, strict=True)]
    axes.add_collection(LineCollection(lines, colors=GREY, linewidths=0.7))
    status = tuning.configs["status"].sort_index().to_numpy()
    for name, marker, colour in (("stopped", "x", GREY), ("failed", "v", COLOURS[1]), ("finished", "o", COLOURS[5])):
        if len(rows := np.flatnonzero(status == name)):
            last = np.maximum(reached[rows] - 1, 0)
            axes.scatter(last, means[rows, last], 22, colour, marker=marker, label=f"{len(rows):,} {name}")
    axes.plot(places, means[tuning.winner], "o-", color=COLOURS[0], linewidth=2, label=literal(tuning.name, 70))
    if is_one_world:
        mean, low, high = tuning.score
        axes.plot([len(stages)] * 2, [low, high], color=COLOURS[2], linewidth=2)
        axes.plot(len(stages), mean, "D", color=COLOURS[2], label="the winner, with its 95% interval")
        stages.append(f"{len(tuning.confirmation.seeds)} fresh\nseeds")
    _stretch_near(axes, means[tuning.winner], means[reached >= reached.max() - 1, max(0, reached.max() - 2) :])
    axes.set_xticks(range(len(stages)), stages)
    height = f"mean {tuning.metric}" if is_one_world else "merit over the worlds; higher is better"
    axes.set(
        title=f"A race of {len(means):,} configurations",
        ylabel=literal(height + " (stretched near the winner)" * (axes.get_yscale() != "linear"), 45),
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2, **SMALL_LEGEND)
    return saved(figure, path)


def _stretch_near(axes: Axes, winner: np.ndarray, leaders: np.ndarray) -> None:
    """The worst may be a thousand times further off than the leaders are apart, so the scale grows logarithmic."""
    leaders = leaders[np.isfinite(leaders)]
    if np.isfinite(winner[-1]) and (unit := np.ptp(leaders) / 2) > 0:
        maps = (lambda y: np.arcsinh((y - winner[-1]) / unit), lambda y: winner[-1] + unit * np.sinh(y))
        axes.set_yscale("function", functions=maps)
        axes.autoscale_view()
        low, high = maps[0](np.array(axes.get_ylim()))
        ticks = maps[1](np.linspace(low, high, 10)[1:-1])
        digits = -np.floor(np.log10(np.abs(np.gradient(ticks)) / 3)).astype(int)
        ticks = np.array(list(map(round, ticks, digits)))
        axes.set_yticks(ticks, [f"{tick + 0:,.10g}" for tick in ticks])
