"""Whether episodes can end: to refuse an episode budget that no policy could meet, and to know an endless task."""

from collections.abc import Iterator

import numpy as np

from rljax.base.errors import UsageError
from rljax.engine.exact.answers import chunk_size, distinct_worlds
from rljax.engine.plan.design import Design
from rljax.engine.plan.groups import Group
from rljax.planning.graphs import can_reach
from rljax.planning.problems import pose, tables_of
from rljax.planning.sparse import SparseMDPs
from rljax.protocol import NO_TIME_LIMIT, Env


def check_episodes_end(design: Design, group: Group) -> None:
    """A world with no time limit must offer a way to end the episode from every state that can be reached."""
    unlimited = [env for env in distinct_worlds(group) if group.finite and env.time_limit == NO_TIME_LIMIT]
    for worlds, mdps, ends in _endings(group, unlimited):
        if (trapped := ~can_reach(mdps, ends)).any():
            world = worlds[mdps.problem[trapped.argmax()]]
            config = next(config for config, env in zip(group.configs, group.envs, strict=True) if env is world)
            raise UsageError(
                f"episodes of {design.labels['env'][config]} can get to where they never end, so the episode budget "
                "cannot be met; set env.time_limit, or give steps instead of episodes"
            )


def can_never_end(group: Group) -> bool:
    """Whether the group is finite, has no time limit, and no episode in any of its worlds can end."""
    worlds = distinct_worlds(group)
    if not group.finite or any(env.time_limit != NO_TIME_LIMIT for env in worlds):
        return False
    return not any(ends.any() for *_, ends in _endings(group, worlds))


def _endings(group: Group, worlds: list[Env]) -> Iterator[tuple[list[Env], SparseMDPs, np.ndarray]]:
    """A few worlds at a time, with their reachable states and flags of those in which an episode can end."""
    size = chunk_size(group) if worlds else 1
    for first in range(0, len(worlds), size):
        some = worlds[first : first + size]
        mdps = pose(tables_of(some), [1.0] * len(some), reachable_only=True).mdps
        yield some, mdps, ((mdps.leak > 0) & (mdps.reward > -np.inf)).any(axis=1)
