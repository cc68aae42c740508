"""The picture of a microbenchmark."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.plots.colours import COLOURS
from rljax.plots.figures import SMALL_LEGEND, PathLike, canvas, literal, saved

_PARTS = {"update": "the update alone", "step": "the whole step"}


def throughput(rates: pd.DataFrame, path: PathLike = None, *, axes: Axes | None = None) -> Figure:
    """What `rljax.throughput` gives, by batch size. The bands go from the slowest repeat to the fastest."""
    figure, axes = canvas(axes)
    colours = {agent: COLOURS[place % len(COLOURS)] for place, agent in enumerate(rates["agent"].unique())}
    for (agent, part), rows in rates.sort_values("batch").groupby(["agent", "part"], sort=False):
        style, name = "o-" if part == "step" else "s--", literal(f"{agent}: {_PARTS[part]}")
        axes.plot(rows["batch"], rows["per_second"], style, color=colours[agent], label=name)
        axes.fill_between(rows["batch"], rows["low"], rows["high"], color=colours[agent], alpha=0.2, linewidth=0)
    title = literal(f"{', '.join(rates['env'].unique())}, on {rates['device'].iloc[0]}", 70)
    axes.set(xscale="log", yscale="log", xlabel="runs at once", ylabel="transitions a second", title=title)
    axes.grid(alpha=0.25)
    axes.legend(**SMALL_LEGEND)
    return saved(figure, path)
