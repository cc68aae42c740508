"""The picture of a comparison across worlds."""

import numpy as np
from matplotlib.figure import Figure

from rljax import aggregates
from rljax.plots.colours import COLOURS, Palette
from rljax.plots.figures import PathLike, canvas, literal, saved
from rljax.results.comparison import Comparison
from rljax.settings import checked, count


def comparison(found: Comparison, path: PathLike = None, *, top: int = len(COLOURS)) -> Figure:
    """The `top` configurations' interquartile means, and their performance profiles, with 95% intervals."""
    rows, figure = found.order[: checked("top", top, count(1))], Figure((12, 4.8), layout="constrained")
    means, profiles = (canvas(figure.add_subplot(1, 2, place))[1] for place in (1, 2))
    low, high = np.percentile(found.scores[rows], [2, 100])
    thresholds = np.linspace(low - 0.02 * (high - low or 1), high, 201)
    for place, (row, colour) in enumerate(zip(rows, Palette(found.result).of(found.configs.iloc[rows]), strict=True)):
        mean, *ends = aggregates.interval(found.scores[row])
        means.plot(ends, [place] * 2, color=colour, linewidth=9, alpha=0.5, solid_capstyle="butt")
        means.plot(mean, place, "|", color=colour, markersize=16, markeredgewidth=2)
        share, *band = aggregates.profile(found.scores[row], thresholds)
        profiles.plot(thresholds, share, color=colour)
        profiles.fill_between(thresholds, band[0], band[1], color=colour, alpha=0.15, linewidth=0)
    scale = literal(f"normalised {found.metric.text}")
    means.set_yticks(range(len(rows)), [literal(name, 40) for name in found.names(rows)])
    means.set(title=f"Interquartile mean over {len(found.bounds):,} worlds", xlabel=scale, ylim=(len(rows) - 0.5, -0.5))
    profiles.set(title="Performance profile", xlabel=scale, ylabel="share of runs that score above it", ylim=(0, 1.02))
    for axes in (means, profiles):
        axes.grid(alpha=0.25)
    return saved(figure, path)
