"""MDPs on the host, in float64. Several are held as one whose parts do not touch, so that NumPy takes them at once.

No result for one of them depends on the others, even in its rounding.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array, csgraph, csr_array

Progress = Callable[[int], None]
"""Gets the number of further items that are done, often 0. It raises to stop the work."""
HUB = -1
"""The `state` through which a restart passes, at no discount, on its way to a start."""
CANCELLED = 4 * np.finfo(float).eps
"""A sum this small beside its terms is 0."""
_LONGEST_FOLDED = 16


def unwatched(done: int) -> None:
    """The `Progress` that does nothing."""


@dataclass(frozen=True)
class SparseMDPs:
    """N states, sorted by the problem that each belongs to. With one action, they are Markov chains."""

    onward: csr_array
    """`[N * A, N]` discounted probabilities of going on to another state. Staying put takes what is left."""
    leak: np.ndarray
    """`[N, A]` chances of ending, of which the discount is one."""
    reward: np.ndarray
    """`[N, A]` expected rewards; -inf for an action that a state lacks."""
    start: np.ndarray
    state: np.ndarray
    """Each state's number in its own MDP."""
    problem: np.ndarray

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """Where each problem's states begin, and where the last one's end."""
        return np.searchsorted(self.problem, np.arange(self.problem[-1] + 2))

    @functools.cached_property
    def outflow(self) -> np.ndarray:
        """`[N, A]`: 1 less the discounted chance of staying put, found without a subtraction."""
        return self.leak + self.ahead(np.ones(len(self.state)))

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The row of each entry of `onward`."""
        return self._entries.coords[0]

    @functools.cached_property
    def _entries(self) -> coo_array:
        """Faster to multiply than short rows of uneven length."""
        return self.onward.tocoo(copy=False)

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """`[N, A]` discounted sums of `values` over the other states that an action leads to."""
        return (self._entries @ values).reshape(self.leak.shape)

    def may_enter(self, states: np.ndarray) -> np.ndarray:
        """`[N, A]`: whether the action can go on to another of the flagged `states`."""
        return self.ahead(states.astype(float)) > 0

    def by_problem(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.firsts[:-1])

    def at_start(self, values: np.ndarray) -> np.ndarray:
        """Each problem's mean of `values` over its starts."""
        starts = np.flatnonzero(self.start)
        return np.bincount(self.problem[starts], self.start[starts] * values[starts])

    def places(self, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states of the listed `problems`, and the position in that list that each is there for."""
        sizes = np.diff(self.firsts)[problems]
        position = np.repeat(np.arange(len(problems), dtype=np.int32), sizes)
        return np.arange(len(position)) + (self.firsts[problems] - np.cumsum(sizes) + sizes)[position], position

    def only(self, states: np.ndarray) -> Self:
        """The listed `states`, which nothing leads out of, in that order. Problems are numbered afresh."""
        actions = self.leak.shape[1]
        onward = self.onward[(states[:, None] * actions + np.arange(actions)).ravel()]
        numbers = np.empty(len(self.state), np.int32)
        numbers[states] = np.arange(len(states))
        problem = self.problem[states]
        return type(self)(
            matrix(onward.data, numbers[onward.indices], onward.indptr, len(states)),
            self.leak.take(states, axis=0),
            self.reward.take(states, axis=0),
            self.start[states],
            self.state[states],
            np.cumsum(np.diff(problem, prepend=problem[0]) > 0, dtype=np.int32),
        )

    def following(self, policy: np.ndarray, problems: np.ndarray | None = None) -> Self:
        """The chains that `policy` makes: probabilities for each state, or for those of the listed `problems`."""
        states, problem = self.places(np.arange(len(self.firsts) - 1) if problems is None else problems)
        taken = np.flatnonzero(policy > 0)
        chooser, action = np.divmod(taken, policy.shape[1])
        rows = states[chooser] * policy.shape[1] + action
        choices = matrix(policy.ravel()[taken], rows, bounds(chooser, len(states)), self.leak.size)
        onward = choices @ self.onward
        moved = np.repeat(np.arange(len(states)) - states, np.diff(onward.indptr))
        return type(self)(
            matrix(onward.data, onward.indices + moved, onward.indptr, len(states)),
            (choices @ self.leak.ravel())[:, None],
            (choices @ self.reward.ravel())[:, None],
            self.start[states],
            self.state[states],
            problem,
        )

    def ending_at(self, states: np.ndarray, reward: Any = 0.0) -> Self:
        """The same, except that each action of the flagged `states` pays `reward` and ends."""
        kept, ends = ~states[self.rows // self.leak.shape[1]], states[:, None]
        indptr = bounds(self.rows[kept], self.leak.size)
        return replace(
            self,
            onward=matrix(self.onward.data[kept], self.onward.indices[kept], indptr, len(states)),
            leak=np.where(ends, 1.0, self.leak),
            reward=np.where(ends, np.reshape(reward, (-1, 1)), self.reward),
        )

    def reached(self) -> np.ndarray:
        """The states that can be reached, last found first: an order in which elimination fills in little."""
        indptr = self.onward.indptr[:: self.leak.shape[1]]
        found = breadth_first(self.onward.indices, indptr, np.flatnonzero(self.start))[0][::-1]
        return found[np.argsort(self.problem[found], kind="stable")]


def matrix(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, columns: int) -> csr_array:
    parts = data, indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return csr_array(parts, shape=(len(indptr) - 1, columns))


def bounds(rows: np.ndarray, count: int) -> np.ndarray:
    """Where each of `count` rows begins in the sorted `rows`, and where the last ends."""
    return np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=count))])


def across(operation: np.ufunc, table: np.ndarray) -> np.ndarray:
    """Reduce the last axis; a short one elementwise, which is several times faster."""
    if table.shape[-1] > _LONGEST_FOLDED:
        return operation.reduce(table, axis=-1)
    return functools.reduce(operation, (table[..., i] for i in range(table.shape[-1])))


def breadth_first(indices: np.ndarray, indptr: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that `sources` lead to, in order, and each node's parent. That of a source is one past the last."""
    root, edges = len(indptr) - 1, len(indices) + len(sources)
    indices = np.concatenate([indices, sources], dtype=np.int32)
    graph = matrix(np.ones(edges), indices, np.concatenate([indptr, [edges]]), root + 1)
    order, parents = csgraph.breadth_first_order(graph, root)
    return order[1:], parents[:-1]
