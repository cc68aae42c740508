"""The exact regret and Q error of trained runs."""

import functools
from typing import Any

import jax
import numpy as np

from rljax import policies
from rljax.batching import on_gpu
from rljax.engine.answers import chunk_size, precisely
from rljax.engine.groups import Group, Stack
from rljax.engine.kernels import Arrays
from rljax.planning.evaluation import bellman_equations, eliminate
from rljax.planning.exact import solve_sparse

_DENSE_STATES = 68  # past an 8x8 grid, sparse elimination on the host is faster
_ROUNDING = 1e-7  # a regret this small, relative to v*, is the solvers' own error


def score(group: Group, answers: Stack, configs: np.ndarray, outputs: Arrays, size: int) -> Arrays:
    """`outputs`, with the tables and greedy policies of its runs turned into scores. `size` is a full block's."""
    outputs = dict(outputs)
    values, greedy = outputs.pop("values"), outputs.pop("curve.greedy", None)
    best, q, counted = answers.take(configs)
    lost = outputs["column.diverged"]

    def regret(tables: np.ndarray) -> np.ndarray:
        achieved = _start_values(group, configs, tables, size)
        with np.errstate(invalid="ignore"):
            gap = np.where(achieved == best, 0, best - achieved)
        return np.where(gap <= _ROUNDING * np.abs(np.nan_to_num(best, neginf=0)), 0, gap)

    outputs["column.regret"] = np.where(lost, np.nan, regret(np.nan_to_num(values)))
    if greedy is not None:
        outputs["curve.regret"] = np.stack(
            [regret(flags.astype(np.float32)) for flags in greedy.swapaxes(0, 1)], axis=1
        )
    if group.agents[0].estimates == "q":
        with np.errstate(invalid="ignore"):
            squares = np.where(counted, values - q, 0).reshape(len(values), -1) ** 2
        # A running sum, since padding the table must not change the rounding.
        mean = np.cumsum(squares, axis=1)[:, -1] / counted.sum(axis=(-2, -1))
        outputs["column.q_error"] = np.where(lost, np.nan, np.sqrt(mean))
    return outputs


def _start_values(group: Group, configs: np.ndarray, tables: np.ndarray, size: int) -> np.ndarray:
    """The value of the greedy policy of each table."""
    stack, size = group.stack, min(size, chunk_size(tables.shape[1]))
    found = []
    for first in range(0, len(configs), size):
        rows = np.minimum(np.arange(first, first + size), len(configs) - 1)
        with precisely():
            solved, start = _equations(stack.structure, stack.shared, stack.take(configs[rows]), tables[rows])
        v = np.asarray(solved) if tables.shape[1] <= _DENSE_STATES else solve_sparse(solved)
        start = np.asarray(start)
        found.append(np.cumsum(start * np.where(start > 0, v, 0), axis=1)[:, -1])
    return np.concatenate(found)[: len(configs)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _equations(structure: Any, shared: tuple[bool, ...], leaves: list[Any], tables: jax.Array) -> Any:
    def one(leaves: list[Any], table: jax.Array) -> Any:
        env, agent = jax.tree.unflatten(structure, leaves)
        mdp = env.mdp()
        return bellman_equations(mdp, policies.greedy_probs(table), agent.discount), mdp.start

    equations, start = jax.vmap(one, ([None if is_shared else 0 for is_shared in shared], 0))(leaves, tables)
    if tables.shape[1] > _DENSE_STATES:
        return equations, start
    in_cache = len(tables) if on_gpu() else 16
    return jax.lax.map(eliminate, equations.chain, batch_size=in_cache) + equations.endless, start
