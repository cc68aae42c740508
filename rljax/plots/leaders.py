"""The policies that the leading configurations learned on a grid, each with the path of one episode."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rljax.base.errors import UsageError
from rljax.envs.grids.world import GOAL, SYMBOLS, Gridworld
from rljax.plots.colours import Palette
from rljax.plots.episodes import play, sampler
from rljax.plots.figures import PathLike, literal, saved
from rljax.plots.grids import grid
from rljax.results.findings import MOST_ENVS_APART
from rljax.results.summary import Ranking, scores
from rljax.results.text import names_of
from rljax.results.trained import TrainedAgent
from rljax.settings import checked, count

if TYPE_CHECKING:
    from rljax.results.findings import Findings

_LONGEST_PATH = 5000


class _Leader(NamedTuple):
    config: int
    run: int
    agent: TrainedAgent


def policies(result: "Findings", path: PathLike = None, *, metric: str | None = None, top: int = 4) -> Figure:
    """For the `top` configurations in each of the first few grids: the final policy of the median run, and its path."""
    worlds = _leaders(result, metric, checked("top", top, count(1, 16)))
    if not worlds:
        raise UsageError("there is no policy to draw: that needs a grid, and a kept agent that learns a policy")
    cells = [(place, leader) for place, leaders in worlds.items() for leader in leaders]
    grids = [_grid_of(result, place, leader.config) for place, leader in cells]
    shape = max(env.layout.shape[0] / env.layout.shape[1] for env in grids)
    widest = max(map(len, worlds.values()))
    columns, width = (min(2, widest), 6.5) if len(worlds) == 1 else (widest, 4.6)
    rows = sum(-(-len(leaders) // columns) for leaders in worlds.values())
    width = width if shape < 0.7 or columns == 1 else 4.6
    figure = Figure((width * columns, rows * (width * min(shape, 1.2) + 0.8) + 0.4), layout="compressed")
    configs = [leader.config for _, leader in cells]
    names, colours = names_of(result.configs, configs), Palette(result).of(result.configs.iloc[configs])
    slot, before = 0, None
    for (place, leader), env, name, colour in zip(cells, grids, names, colours, strict=True):
        slot, before = (slot if place == before else -(-slot // columns) * columns) + 1, place
        axes, policy = figure.add_subplot(rows, columns, slot), leader.agent.final_policy()
        grid(env, policy=policy, axes=axes)
        outcome = f"seed {result.seeds[leader.run % len(result.seeds)]}"
        if str(place) in result.moves:
            outcome += ": " + _draw_path(axes, env, policy, colour)
        axes.set_title(f"{literal(name, int(11 * width))}\n{outcome}", size=10)
    figure.suptitle("The final policy of each leader's median run, with exploring turned off", size=11)
    return saved(figure, path)


def can_draw(result: "Findings") -> bool:
    return bool(_leaders(result, None, 4))


def _leaders(result: "Findings", metric: str | None, top: int) -> dict[int, list[_Leader]]:
    """By the world's position. Each agent's best configuration is among them, if there is room."""
    specification, names = result.record["specification"], result.configs["env"].unique()
    if not specification["keep_agents"] or not any("map" in env for env in specification["envs"]):
        return {}
    ranking = Ranking(result, result.samples(result.has_many_envs), metric)
    judged = result.parsed("regret") if "regret" in result.columns else ranking.metric
    found, seeds = {}, len(result.seeds)
    for place in range(min(len(names), 2 if result.has_many_envs else MOST_ENVS_APART)):
        rows = ranking.order if result.has_many_envs else ranking.by_world()[place]
        rows = rows[~ranking.failed[rows] | ranking.failed[rows].all()]
        repeats = ranking.found.labels["agent"].iloc[rows].duplicated().to_numpy()
        rows = rows[np.sort(np.argsort(repeats, kind="stable")[:top])]
        runs = ranking.found.runs[rows].reshape(len(rows), -1, seeds)[:, place if result.has_many_envs else 0]
        middles = np.argsort(-judged.sign * scores(result, judged, runs), kind="stable")[:, (seeds - 1) // 2]
        leaders = [_leader(result, int(run)) for run in runs[np.arange(len(runs)), middles]]
        found[place] = [leader for leader in leaders if leader is not None]
    return {place: leaders for place, leaders in found.items() if leaders}


def _leader(result: "Findings", run: int) -> _Leader | None:
    config = run // len(result.seeds)
    if "map" not in _description(result, config) or result.columns["diverged"][run]:
        return None
    try:
        trained = result.agent(run)
    except UsageError:  # a user's own class, which a loaded result does not have
        return None
    return None if trained.agent.estimates == "v" else _Leader(config, run, trained)


def _description(result: "Findings", config: int) -> dict:
    specification = result.record["specification"]
    return specification["envs"][specification["pairs"][config][0]]


def _grid_of(result: "Findings", place: int, config: int) -> Gridworld:
    description = _description(result, config)
    settings = {name: description["settings"][name] for name in ("slip", "time_limit")}
    env = Gridworld.from_cells(
        np.array([[SYMBOLS.index(cell) for cell in row] for row in description["map"]]), **settings
    )
    return env.replace(moves=result.moves.get(str(place), env.moves))


def _draw_path(axes: Axes, env: Gridworld, policy: np.ndarray, colour: str) -> str:
    """Draws one episode, and says how it went."""
    states, ended = play(env, sampler(policy), 0, min(_LONGEST_PATH, 100 + 4 * env.layout.size))
    rows, columns = np.divmod(states, env.layout.shape[1])
    width = min(7, max(1, 120 / max(env.layout.shape)))
    axes.plot(columns, rows, color=colour, linewidth=width, alpha=0.55, solid_capstyle="round", zorder=0.5)
    axes.plot(columns[-1], rows[-1], "o", color=colour, markersize=2 * width, alpha=0.55, zorder=0.5)
    if not ended:
        return f"no end within {len(states) - 1:,} steps"
    return f"{'reaches the goal' if env.cells[states[-1]] == GOAL else 'falls in a hole'} in {len(states) - 1:,} steps"
