"""How long a run trains, and how that is cut into the windows of its curves."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rljax.base.errors import UsageError
from rljax.protocol import Agent, Env
from rljax.settings import checked, count

MAX_STEPS = 2_000_000_000
MAX_EPISODES = 4_000_000  # float32 places an episode in its window exactly up to here
MAX_POINTS = 100_000


class StepBudget(struct.PyTreeNode):
    edges: Any
    """The tick at which each window ends. A tick is one step in each of a run's environments."""

    @property
    def points(self) -> int:
        return len(self.edges)


class EpisodeBudget(struct.PyTreeNode):
    episodes: Any
    patience: Any
    """A run gives up once one episode has lasted this many steps."""
    last_tick: Any
    points: int = struct.field(pytree_node=False)

    def window(self, episode: jax.Array) -> jax.Array:
        """The window that an episode, counted from 0, belongs to; `points` for one past the budget."""
        window = _window_of(episode, self.points, jnp.float32(self.episodes))
        return jnp.where(episode < self.episodes, jnp.minimum(window, self.points - 1), self.points)

    def why_unmet(self, finished: int) -> str:
        return (
            f"only {finished:,} of {self.episodes:,} episodes ended before one lasted {self.patience:,} steps or the "
            f"run reached {MAX_STEPS:,}; set env.time_limit, explore more, or give steps instead of episodes"
        )


Budget = StepBudget | EpisodeBudget


def make_budget(
    env: Env, agent: Agent, steps: int | None, episodes: int | None, points: int | None, widest: int = 1
) -> Budget:
    """The budget for exactly one of `steps` and `episodes`. Each window has room for a tick of `widest` steps."""
    if (steps is None) == (episodes is None):
        raise UsageError("give either steps or episodes, and not both")
    lanes = agent.parallel_envs or 1
    if points is not None and (points := checked("points", points, count(10, MAX_POINTS))) % 10:
        raise UsageError(f"points must be a multiple of 10, so that whole windows make the last tenth, not {points}")
    if steps is not None:
        ticks = -(-checked("steps", steps, count(1, MAX_STEPS)) // lanes)
        points = min(points or 100, ticks, -(-int(steps) // widest))
        return StepBudget(window_edges(int(steps), lanes, points))
    episodes = checked("episodes", episodes, count(1, MAX_EPISODES))
    patience = min(max(2**21, 2000 * (env.spec.num_states or 0)), MAX_STEPS)
    return EpisodeBudget(episodes, patience, MAX_STEPS // lanes, min(points or 500, episodes))


def window_edges(steps: int, lanes: int, points: int) -> np.ndarray:
    """The tick at which each window ends, where a tick is `lanes` steps."""
    return (np.arange(1, points + 1) * -(-steps // lanes) // points).astype(np.int32)


def window_ends(steps: int | None, episodes: int | None, points: int) -> np.ndarray:
    """The steps, or else the episodes, that are done at the end of each window."""
    next_windows = np.arange(1, points + 1)
    ends = next_windows * (steps or episodes or 0) // points
    if episodes:  # a window ends at the first episode that is placed in a later one
        near = np.float32(ends[:-1, None] + np.arange(-1, 2))
        ends[:-1] += (_window_of(near, points, np.float32(episodes)) < next_windows[:-1, None]).sum(axis=1) - 1
    return ends


def _window_of(episode: Any, points: int, episodes: Any) -> Any:
    """By the episode's middle. JAX and NumPy both work in float32, so they agree on one that lies on an edge."""
    return ((episode + 0.5) * (points / episodes)).astype(np.int32)
