"""The exact answers that runs are judged against. Each distinct MDP is solved once, on the host."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from rljax.base.machine import cores
from rljax.engine.plan.groups import Group
from rljax.planning.chains import policy_values
from rljax.planning.exact import not_converged
from rljax.planning.optimum import Optimum, optimise
from rljax.planning.problems import policy_at, pose, tables_of
from rljax.planning.sparse import HUB, Progress, unwatched
from rljax.protocol import NO_TIME_LIMIT, Env

_CHUNK_OUTCOMES = 3 * 2**19  # enough to hide NumPy's overhead, and few enough to stay near the cache


class Answer(NamedTuple):
    """For an agent that predicts: the values of the policy that it follows. NaN where there are none."""

    start_value: Any
    values: Any
    counted: Any
    """Flags of the `values` that an error is taken over: those the policy can reach."""


@dataclass(frozen=True)
class Solved:
    """For an agent that controls: its problem among some that were solved together."""

    optimum: Optimum
    problem: int


class Question(NamedTuple):
    env: Env
    discount: float
    policy: np.ndarray | None


class Answers:
    """Remembers what it has solved, across the groups of a sweep."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._known: dict[Hashable, Any] = {}

    def of(self, group: Group, progress: Progress = unwatched) -> list[Any]:
        """An `Answer` or a `Solved` for each configuration. `progress` counts configurations."""
        predicts = group.agents[0].estimates == "v"
        worlds = {id(env): _identity(env.replace(time_limit=NO_TIME_LIMIT)) for env in distinct_worlds(group)}
        keys, new = [], {}
        for env, agent in zip(group.envs, group.agents, strict=True):
            policy = np.asarray(agent.followed_policy(env.spec)) if predicts else None
            keys.append(key := (worlds[id(env)], float(agent.discount), predicts and _identity(policy)))
            if key not in self._known:
                new[key] = Question(env, float(agent.discount), policy)
            progress(0)
        uses = Counter(keys)
        progress(sum(count for key, count in uses.items() if key not in new))

        def answer(chunk: list[Any]) -> None:
            found = (_evaluate if predicts else _optimise)([new[key] for key in chunk], progress)
            self._known.update(zip(chunk, found, strict=True))
            progress(sum(uses[key] for key in chunk))

        kinds = ([key for key in new if (new[key].discount < 1) == discounted] for discounted in (True, False))
        size = min(chunk_size(group), len(new) // cores() + 1) if new else 1
        list(self._pool.map(answer, [kind[i : i + size] for kind in kinds for i in range(0, len(kind), size)]))
        return [self._known[key] for key in keys]


def distinct_worlds(group: Group) -> list[Env]:
    return list({id(env): env for env in group.envs}.values())


def chunk_size(group: Group) -> int:
    """How many of the group's worlds to take at once."""
    return max(1, _CHUNK_OUTCOMES // tables_of(group.envs[:1]).next_state.size)


def _identity(tree: Any) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [np.ascontiguousarray(leaf) for leaf in leaves]
    contents = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
    return structure, contents, *((array.shape, array.dtype) for array in arrays)


def _optimise(questions: list[Question], progress: Progress) -> list[Solved]:
    tables, discounts = tables_of([each.env for each in questions]), [each.discount for each in questions]
    optimum = optimise(pose(tables, discounts, reachable_only=True), progress)
    _warn_if_unknown(optimum.v, discounts[0])
    return [Solved(optimum, problem) for problem in range(len(questions))]


def _evaluate(questions: list[Question], progress: Progress) -> list[Answer]:
    policies: Any = np.array([each.policy for each in questions])
    tables = tables_of([each.env for each in questions]).replace(legal=policies > 0)
    mdps, baseline, _, discounts = pose(tables, [each.discount for each in questions], reachable_only=True)
    policy = policy_at(mdps.state, policies[mdps.problem, mdps.state])
    v = policy_values(mdps.following(policy), progress) + baseline[mdps.problem]
    _warn_if_unknown(v, discounts.max())
    values, counted, real = np.zeros(policies.shape[:2]), np.zeros(policies.shape[:2], bool), mdps.state != HUB
    places = mdps.problem[real], mdps.state[real]
    values[places], counted[places] = v[real], True
    return list(map(Answer, mdps.at_start(v), values, counted))


def _warn_if_unknown(v: np.ndarray, discount: float) -> None:
    if np.isnan(v).any():
        warnings.warn(f"exact scores are left empty, as {not_converged(discount)}", stacklevel=1)
