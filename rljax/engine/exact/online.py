"""Online regret: all that the best policy would have earned so far, less all that a run did."""

from collections.abc import Sequence

import numpy as np

from rljax.base.trees import Arrays
from rljax.engine.exact.answers import chunk_size, distinct_worlds
from rljax.engine.plan.design import Options
from rljax.engine.plan.groups import Group
from rljax.planning.sparse import Progress
from rljax.planning.undiscounted import best_earnings
from rljax.run.budget import StepBudget, window_ends


def best_by_config(group: Group, progress: Progress) -> np.ndarray:
    """`best_earnings` for each of the group's configurations."""
    worlds, size = distinct_worlds(group), chunk_size(group)
    found = np.concatenate([best_earnings(worlds[i : i + size], progress) for i in range(0, len(worlds), size)])
    places = {id(world): place for place, world in enumerate(worlds)}
    return found[[places[id(world)] for world in group.envs]]


def online_regret(groups: Sequence[Group], best: Sequence[np.ndarray], arrays: Arrays, options: Options) -> Arrays:
    """Its curve and its column. An episode that has not ended counts as it stands."""
    curve = np.empty(arrays["curve.reward"].shape)
    for group, of_configs in zip(groups, best, strict=True):
        runs = group.run_numbers(np.arange(group.num_runs))
        if isinstance(group.budget, StepBudget):
            steps = np.diff(group.budget.edges, prepend=0) * float(group.agents[0].parallel_envs or 1)
            episodes = arrays["curve.episodes"][runs]
        else:
            episodes = np.diff(window_ends(None, options.episodes, curve.shape[1]), prepend=0)
            steps = episodes * arrays["curve.length"][runs].astype(float)
        an_episode, a_step = of_configs.repeat(len(group.seeds), axis=0).T[..., None]
        curve[runs] = (an_episode * episodes + (a_step - arrays["curve.reward"][runs]) * steps).cumsum(axis=1)
    return {"curve.online_regret": curve, "column.online_regret": curve[:, -1].copy()}
