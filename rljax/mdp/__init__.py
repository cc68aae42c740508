"""Finite MDPs as successor lists, and their construction from a user's arrays and tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import InitVar
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from flax import struct

from rljax.base.errors import UsageError
from rljax.mdp.arrays import read_arrays
from rljax.mdp.checks import checked_policy, distributions, fitted, numbers, state_numbers
from rljax.mdp.names import Names, checked_names, shown, start_probabilities
from rljax.mdp.outcomes import read_outcomes

__all__ = ["MDP", "RestartingMDP", "checked_policy"]

if TYPE_CHECKING:
    _Unregistered = Any
else:
    _Unregistered = InitVar[Any]  # `replace` keeps it, yet it is no field, and so JAX never sees it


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
    state_names: _Unregistered = None
    """A tuple, or None if the states go by their numbers; likewise `action_names`.

    Names are no part of the pytree, so that they cannot change a program. An MDP that JAX rebuilds has none.
    """
    action_names: _Unregistered = None

    restarts = False

    def __post_init__(self, state_names: Names, action_names: Names) -> None:  # type: ignore[override]
        vars(self).update(state_names=state_names, action_names=action_names)

    @property
    def num_states(self) -> int:
        return self.next_state.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.next_state.shape[-2]

    @classmethod
    def from_successors(
        cls,
        next_state: Any,
        probability: Any,
        reward: Any,
        terminated: Any = False,
        start: Any = None,
        legal: Any = None,
        *,
        state_names: Iterable[Any] | None = None,
        action_names: Iterable[Any] | None = None,
    ) -> Self:
        """From `[S, A, K]` arrays. A reward of -inf makes its action illegal, and a state with no action is an end.

        `start` is a state, `[S]` probabilities or a mapping of states to them; by default, the first state.
        """
        shape = numbers("next_state", next_state).shape
        if len(shape) != 3 or 0 in shape:
            raise UsageError(f"next_state must have shape [states, actions, outcomes], not {shape}")
        states = checked_names("state_names", state_names, shape[0])
        actions = checked_names("action_names", action_names, shape[1])
        next_state = state_numbers("next_state", next_state, shape[0])
        probability, reward = fitted("probability", probability, shape), fitted("reward", reward, shape, forbids=True)
        allowed = fitted("legal", True if legal is None else legal, shape[:2]) != 0
        if (forbidden := reward == -np.inf).any():
            allowed &= ~((forbidden & (probability > 0)).any(axis=2) | forbidden.all(axis=2))
        ends = ~allowed.any(axis=1)
        start = start_probabilities(start, states, shape[0])
        if not start[~ends].any():
            raise UsageError(
                f"state {shown(states, int(start.argmax()))} has no legal action, and is the start; give it one, or "
                "start elsewhere"
            )
        next_state[ends] = np.flatnonzero(ends)[:, None, None]
        probability = distributions(
            np.where(allowed[..., None], probability, np.arange(shape[2]) == 0),
            lambda s, a: f"the probabilities of (state, action) ({shown(states, s)}, {shown(actions, a)})",
        )
        reward = np.where(forbidden | ends[:, None, None], 0, reward)
        terminated = (fitted("terminated", terminated, shape) != 0) | ends[next_state]
        allowed[ends] = True
        legal = None if allowed.all() else allowed
        return cls(next_state, probability, reward, terminated, start, legal, states, actions)

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        start: Any = None,
        terminal: Any = (),
        legal: Any = None,
        *,
        by_action: bool = False,
        state_names: Iterable[Any] | None = None,
        action_names: Iterable[Any] | None = None,
    ) -> Self:
        """From `transitions[s, a, s']` with `rewards[s]`, `rewards[s, a]` or `rewards[s, a, s']`; or the joint
        `transitions[s, a, i, s']`, the probability of reward `rewards[i]` and state s'.

        With `by_action`, or as a list of sparse matrices, they are `transitions[a][s, s']`, as in MDP toolboxes, with
        `rewards[s]`, `rewards[s, a]` or `rewards[a][s, s']`.

        `terminal` lists, or flags, the states that end an episode. Their own rows are ignored. A state whose rows are
        all zero is an end too.
        """
        tables = read_arrays(transitions, rewards, terminal, legal, by_action, state_names)
        return cls.from_successors(**tables, start=start, action_names=action_names)

    @classmethod
    def from_outcomes(cls, table: Mapping[Any, Any] | Sequence[Any], start: Any = None) -> Self:
        """From `table[s][a]`, a list of (probability, next state, reward, terminated), as in Gymnasium's `P`.

        States and actions may have any names. A state may list fewer actions than the others, and none if it is an end.
        By default, the start is the first state that has an action.
        """
        return cls.from_successors(**read_outcomes(table, start))


class RestartingMDP(MDP):
    """An MDP in which the next state `num_states` stands for a fresh draw from `start`, within the episode.

    It spares every action an outcome for each of many starts.
    """

    restarts: bool = struct.field(pytree_node=False, default=True)
