"""Pictures. Each function returns its Matplotlib figure, and writes it to `path` if given one. None needs a screen."""

from rljax.plots.comparing import comparison
from rljax.plots.episodes import episode_gif
from rljax.plots.grids import grid
from rljax.plots.leaders import policies
from rljax.plots.learning import curves
from rljax.plots.racing import race
from rljax.plots.rates import throughput
from rljax.plots.settings import heatmap, sensitivity

__all__ = ["comparison", "curves", "episode_gif", "grid", "heatmap", "policies", "race", "sensitivity", "throughput"]
