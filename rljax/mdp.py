"""Finite MDPs as successor lists, and their construction from a user's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from flax import struct

from rljax.errors import UsageError

_SUM_TOLERANCE = 1e-5


class MDP(struct.PyTreeNode):
    """p(r, s' | s, a) as K outcomes for each state and action. Spare outcomes have probability zero.

    The constructors below check their input on the host. Inside traced code, fill the fields directly.
    """

    next_state: Any
    """`[S, A, K]`, as are the next three."""
    probability: Any
    reward: Any
    terminated: Any
    start: Any
    """`[S]` probabilities."""
    legal: Any = None
    """`[S, A]` flags, where some states have fewer actions."""

    restarts = False

    @property
    def num_states(self) -> int:
        return self.next_state.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.next_state.shape[-2]

    @classmethod
    def from_successors(
        cls, next_state: Any, probability: Any, reward: Any, terminated: Any = False, start: Any = 0, legal: Any = None
    ) -> Self:
        """From `[S, A, K]` arrays. `start` is a state or `[S]` probabilities."""
        next_state = _numbers("next_state", next_state)
        shape = next_state.shape
        if len(shape) != 3 or 0 in shape:
            raise UsageError(f"next_state must have shape [states, actions, outcomes], not {shape}")
        _check_states("next_state", next_state, shape[0])
        allowed = np.ones(shape[:2], bool) if legal is None else _fitted("legal", legal, shape[:2]) != 0
        if not allowed.any(axis=1).all():
            raise UsageError(f"state {np.argmin(allowed.any(axis=1))} has no legal action; give it at least one")
        chances = np.where(allowed[..., None], _fitted("probability", probability, shape), np.arange(shape[2]) == 0)
        if np.ndim(start) == 0:
            start = np.arange(shape[0]) == _check_states("start", _numbers("start", start), shape[0])
        return cls(
            next_state.astype(np.int32),
            distributions("the probabilities of (state, action)", chances),
            _fitted("reward", reward, shape).copy(),
            _fitted("terminated", terminated, shape) != 0,
            distributions("the start probabilities", _fitted("start", start, shape[:1])),
            None if allowed.all() else allowed,
        )

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, start: Any = 0, terminal: Any = (), legal: Any = None) -> Self:
        """From dense arrays: `transitions[s, a, s']` with `rewards[s, a]` or `rewards[s, a, s']`; or the joint
        `transitions[s, a, i, s']`, the probability of reward `rewards[i]` and state s'.

        `terminal` lists, or flags, the states that end an episode. Their own rows are ignored.
        """
        joint, rewards = _numbers("transitions", transitions), _numbers("rewards", rewards)
        if joint.ndim not in (3, 4) or joint.shape[0] != joint.shape[-1] or joint.size == 0:
            raise UsageError(f"transitions must have shape [S, A, S] or [S, A, R, S], not {joint.shape}")
        states, actions = joint.shape[:2]
        shapes = [joint.shape[:2], joint.shape] if joint.ndim == 3 else [joint.shape[2:3]]
        if rewards.shape not in shapes:
            raise UsageError(f"rewards must have shape {' or '.join(map(str, shapes))}, not {rewards.shape}")
        rewards = np.broadcast_to(rewards if rewards.ndim == 3 else rewards[..., None], joint.shape)
        ends = np.asarray(terminal)
        if ends.dtype != bool:
            ends = np.isin(np.arange(states), _check_states("terminal", _numbers("terminal", ends), states))
        ends = _fitted("terminal", ends, (states,))[:, None, None] != 0
        flat = joint.reshape(states, actions, -1)
        flat = np.where(ends, np.arange(flat.shape[2]) == np.arange(states)[:, None, None], flat)
        kept = np.argsort(flat == 0, axis=2, kind="stable")[..., : max(1, (flat != 0).sum(axis=2).max())]
        reward = np.where(ends, 0, np.take_along_axis(rewards.reshape(flat.shape), kept, axis=2))
        if legal is not None:
            legal = (_fitted("legal", legal, (states, actions)) != 0) | ends[..., 0]
        probability = np.take_along_axis(flat, kept, axis=2)
        return cls.from_successors(kept % states, probability, reward, ends.ravel()[kept % states], start, legal)

    @classmethod
    def from_outcomes(cls, table: Mapping[int, Any] | Sequence[Any], start: Any = 0) -> Self:
        """From `table[s][a]`, a list of (probability, next state, reward, terminated), as in Gymnasium's `P`.

        A state may list fewer actions than the others.
        """
        listed = [(s, a, outcomes) for s, row in _items(table) for a, outcomes in _items(row)]
        if not listed or any(len(outcome) != 4 for *_, outcomes in listed for outcome in outcomes):
            raise UsageError("table[s][a] must be a list of (probability, next state, reward, terminated)")
        _check_states("the table's keys", np.array([s for s, _, _ in listed]), len(table))
        shape = len(table), 1 + max(a for _, a, _ in listed), max(1, *(len(outcomes) for *_, outcomes in listed))
        columns, legal = np.zeros((*shape, 4)), np.zeros(shape[:2], bool)
        for s, a, outcomes in listed:
            columns[s, a, : len(outcomes)], legal[s, a] = np.reshape(outcomes, (-1, 4)), True
        probability, next_state, reward, terminated = np.moveaxis(columns, -1, 0)
        return cls.from_successors(next_state, probability, reward, terminated, start, legal)


class RestartingMDP(MDP):
    """An MDP in which the next state `num_states` stands for a fresh draw from `start`, within the episode.

    It spares every action an outcome for each of many starts.
    """

    restarts: bool = struct.field(pytree_node=False, default=True)


def distributions(what: str, probabilities: np.ndarray) -> np.ndarray:
    """`probabilities` with each last axis summing to exactly 1, or an error that names the row that is off."""
    sums, negative = probabilities.sum(axis=-1), (probabilities < 0).any(axis=-1)
    wrong = negative | ~(np.abs(sums - 1) <= _SUM_TOLERANCE)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        place = f"{what} {at[0] if len(at) == 1 else at}" if at else what
        fault = "include a negative number" if negative[at] else f"sum to {sums[at]:.6g}"
        raise UsageError(f"{place} {fault}; they must be at least 0 and sum to 1")
    return probabilities / sums[..., None]


def checked_policy(policy: Any, num_states: int, num_actions: int, legal: Any = None) -> np.ndarray:
    """A policy of `[S]` actions or `[S, A]` probabilities, as the second, or an error that says what is wrong."""
    policy = _numbers("policy", policy)
    if policy.shape == (num_states,):
        if not np.isin(policy, np.arange(num_actions)).all():
            raise UsageError(f"a policy's actions must be whole numbers from 0 to {num_actions - 1}")
        policy = np.eye(num_actions)[policy.astype(int)]
    if policy.shape != (num_states, num_actions):
        raise UsageError(f"policy must have shape ({num_states},) or {(num_states, num_actions)}, not {policy.shape}")
    if legal is not None and (lacking := (policy > 0) & ~np.asarray(legal)).any():
        raise UsageError(
            "policy takes action {1} in state {0}, which has no such action".format(*np.argwhere(lacking)[0])
        )
    return distributions("the policy's probabilities in state", policy)


def _items(table: Any) -> Any:
    return table.items() if isinstance(table, Mapping) else enumerate(table)


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be a rectangular array of numbers") from None
    if not np.isfinite(array).all():
        raise UsageError(f"{name} holds NaN or infinity; every entry must be finite")
    return array


def _fitted(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = _numbers(name, values)
    if array.shape not in ((), shape):
        raise UsageError(f"{name} must have shape {shape}, not {array.shape}")
    return np.broadcast_to(array, shape)


def _check_states(name: str, states: np.ndarray, num_states: int) -> np.ndarray:
    wrong = (states < 0) | (states >= num_states) | (states != np.floor(states))
    if wrong.any():
        raise UsageError(f"{name} names state {states[wrong][0]:g}; the states are 0 to {num_states - 1}")
    return states
