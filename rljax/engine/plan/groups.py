"""Runs that share one compiled program, and their stacked settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rljax.engine.plan.design import Design
from rljax.protocol import Agent, Env, is_built_in
from rljax.run.budget import Budget
from rljax.tables import size_class

_SMALL = 64  # states; from here on, formats 1 and 2 padded every world to 4 more than a multiple of 8
_MOST_COMPARED = 64  # with more arrays than this, some different, finding the equal ones is not worth its time


class Stack:
    """Pytrees of one structure. An array that all of them have in common is kept, and given to a program, once."""

    def __init__(self, trees: Sequence[Any]) -> None:
        self.structure = jax.tree.structure(trees[0])
        self._columns = [_distinct(column) for column in zip(*map(jax.tree.leaves, trees), strict=True)]
        # Numbers are never shared, so that new values of a setting cannot change the program.
        self.shared = tuple(values.ndim > 1 and len(values) == 1 for values, _ in self._columns)

    def take(self, which: np.ndarray) -> list[np.ndarray]:
        """The leaves of the trees numbered `which`, whose shape leads that of every leaf that is not shared."""
        pairs = zip(self._columns, self.shared, strict=True)
        return [values[0] if shared else values[index[which]] for (values, index), shared in pairs]


def _distinct(column: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    if np.ndim(column[0]) == 0:
        return np.array(column), np.arange(len(column))
    contents = {id(leaf): leaf for leaf in column}
    if len(contents) > _MOST_COMPARED and not np.array_equal(column[0], column[-1]):
        places = {key: place for place, key in enumerate(contents)}
        return np.array(list(contents.values())), np.array([places[id(leaf)] for leaf in column])
    numbers: dict[bytes, tuple[int, Any]] = {}
    by_id = {
        key: numbers.setdefault(np.asarray(leaf).tobytes(), (len(numbers), leaf))[0] for key, leaf in contents.items()
    }
    return np.stack([leaf for _, leaf in numbers.values()]), np.array([by_id[id(leaf)] for leaf in column])


@dataclass(frozen=True, eq=False)
class Members:
    """Row `r` of a group is its configuration `r // len(seeds)` with seed `seeds[r % len(seeds)]`."""

    number: int
    configs: np.ndarray
    """The design's numbers of its configurations."""
    seeds: np.ndarray

    @property
    def num_runs(self) -> int:
        return len(self.configs) * len(self.seeds)

    def run_numbers(self, rows: np.ndarray) -> np.ndarray:
        config, seed = np.divmod(rows, len(self.seeds))
        return self.configs[config] * len(self.seeds) + seed


@dataclass(frozen=True, eq=False)
class Group(Members):
    envs: list[Env]
    """One for each configuration, padded and without its name. Likewise `agents`."""
    agents: list[Agent]
    stack: Stack
    """(env, agent) for each configuration."""
    twins: np.ndarray
    budget: Budget
    finite: bool


def make_groups(design: Design) -> list[Group]:
    """Sort the configurations by the structure of their environment and agent."""
    agent_kinds = _kinds(design.agents)
    pads = [_ignores_padding(agent, design.pads_as_before) for agent in design.agents]
    nameless = [env.replace(name="") for env in design.envs]
    versions = {padding: _padded(nameless, design.pads_as_before) if padding else nameless for padding in set(pads)}
    env_kinds = {padding: _kinds(envs) for padding, envs in versions.items()}
    members = defaultdict(list)
    for config, (e, a) in enumerate(design.pairs.tolist()):
        members[env_kinds[pads[a]][e], agent_kinds[a]].append((config, versions[pads[a]][e], design.agents[a]))
    groups = []
    for number, found in enumerate(members.values()):
        configs, envs, agents = map(list, zip(*found, strict=True))
        stack, budget = Stack([pair[1:] for pair in found]), design.budget(envs[0], agents[0])
        twins = design.twins[design.pairs[configs, 0]]
        groups.append(
            Group(number, np.array(configs), design.seeds, envs, agents, stack, twins, budget, envs[0].is_finite)
        )
    return groups


def _ignores_padding(agent: Agent, trusted: bool) -> bool:
    """A user's code may count the states, and an array among the settings, such as a policy, fits only their number."""
    return agent.tabular and (trusted or is_built_in(agent)) and not any(map(np.ndim, jax.tree.leaves(agent)))


def _kinds(trees: Sequence[Any]) -> list[int]:
    """A number for each tree, the same for those that one program can take."""
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(signature(tree), len(numbers)) for tree in trees]


def signature(tree: Any) -> tuple[Any, ...]:
    """All that a compiled program depends on."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else type(leaf) for leaf in leaves)


def _padded(envs: list[Env], as_before: bool) -> list[Env]:
    """Each world, grown to the largest of its type and size class."""
    sizes = [env.spec.num_states or 1 for env in envs]
    classes = [(type(env), size_class(size)) for env, size in zip(envs, sizes, strict=True)]
    largest: dict[Any, int] = defaultdict(int)
    for kind, size in zip(classes, sizes, strict=True):
        largest[kind] = max(largest[kind], size + (4 - size) % 8 if as_before and size >= _SMALL else size)
    grown = zip(envs, sizes, classes, strict=True)
    return [env if size == largest[kind] else env.padded(largest[kind]) for env, size, kind in grown]
