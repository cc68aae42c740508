"""Bellman backups, and the layout of an MDP that makes them fast."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from rljax import policies
from rljax.mdp import MDP

_LONGEST_UNROLLED = 16


class Lookahead(NamedTuple):
    """One step of an MDP. States are the last axis, so that every operation runs along it."""

    reward: jax.Array
    """`[A, S]` expected rewards; -inf for an action that a state lacks."""
    terminates: jax.Array
    """`[A, S]`: whether the action can end the episode."""
    leak: jax.Array
    """`[A, S]` chances of ending. Any discount below 1 acts as one."""
    successor: jax.Array
    """`[K, A, S]`."""
    weight: jax.Array
    """`[K, A, S]` discounted probabilities of going on to each successor."""
    restart: jax.Array | None
    """`[S]` probabilities of the states that successor S stands for, in a `RestartingMDP`."""

    @property
    def ends(self) -> jax.Array:
        return self.leak > 0

    @classmethod
    def of(cls, mdp: MDP, discount: ArrayLike) -> Self:
        chex.assert_rank([mdp.next_state, discount], [3, 0])
        probability, terminated = jnp.asarray(mdp.probability, float).T, jnp.asarray(mdp.terminated).T
        reward = fold(jnp.add, probability * jnp.asarray(mdp.reward).T)
        ending = fold(jnp.add, jnp.where(terminated, probability, 0))
        return cls(
            reward if mdp.legal is None else jnp.where(jnp.asarray(mdp.legal).T, reward, -jnp.inf),
            ending > 0,
            (jnp.subtract(1, discount) + discount * ending).astype(reward.dtype),
            jnp.asarray(mdp.next_state).T.astype(jnp.uint32),
            jnp.where(terminated, 0, discount * probability).astype(reward.dtype),
            jnp.asarray(mdp.start, float) if mdp.restarts else None,
        )

    def following(self, policy: jax.Array) -> "Lookahead":
        """The Markov chain that an `[S, A]` policy makes, as an MDP of one action."""
        states = len(policy)
        return Lookahead(
            policies.v_from_q(self.reward.T, policy)[None],
            fold(jnp.logical_or, self.terminates & (policy.T > 0))[None],
            fold(jnp.add, self.leak * policy.T)[None],
            self.successor.reshape(-1, 1, states),
            (self.weight * policy.T).reshape(-1, 1, states),
            self.restart,
        )

    def ahead(self, values: jax.Array) -> jax.Array:
        """`[K, A, S]`: each successor's entry in `values`. For a restart: their mean, any flag, or the least count."""
        if self.restart is not None:
            starts = self.restart > 0
            if jnp.issubdtype(values.dtype, jnp.floating):
                restarted = jnp.sum(self.restart * values, where=starts)
            elif values.dtype == bool:
                restarted = jnp.any(values & starts)
            else:
                restarted = jnp.min(values, where=starts, initial=values.max())
            values = jnp.append(values, restarted)
        return values.at[self.successor].get(mode="promise_in_bounds")

    def q(self, v: jax.Array) -> jax.Array:
        """`[A, S]` action values."""
        ahead = self.ahead(v)
        return self.reward + fold(jnp.add, self.weight * jnp.where((self.weight == 0) & ~jnp.isfinite(ahead), 0, ahead))

    def may_enter(self, states: jax.Array) -> jax.Array:
        """`[A, S]`: whether the action can go on to one of the flagged `states`."""
        return fold(jnp.logical_or, (self.weight > 0) & self.ahead(states))


def fold(operation: Any, stack: jax.Array) -> jax.Array:
    """Reduce the first axis; a short one elementwise, which XLA fuses with the gathers before it."""
    if len(stack) > _LONGEST_UNROLLED:
        return operation.reduce(stack, axis=0)
    return functools.reduce(operation, list(stack))


def fixed_point(change: Callable[[jax.Array], jax.Array], first: jax.Array, needed: ArrayLike = True) -> jax.Array:
    """Apply a monotone `change` to flags or counts until it changes nothing; not at all unless `needed`."""
    return lax.while_loop(
        lambda both: needed & jnp.any(both[0] != both[1]), lambda both: (change(both[0]), both[0]), (first, ~first)
    )[0]


def as_probabilities(mdp: MDP, policy: ArrayLike) -> jax.Array:
    """A policy of `[S]` actions or `[S, A]` probabilities, as the second."""
    policy = jnp.asarray(policy)
    policy = jax.nn.one_hot(policy, mdp.num_actions) if policy.ndim == 1 else policy
    chex.assert_shape(policy, (mdp.num_states, mdp.num_actions))
    return policy.astype(float)


def q_from_v(mdp: MDP, v: ArrayLike, discount: ArrayLike) -> jax.Array:
    """q(s, a) = sum over r, s' of p(r, s' | s, a) (r + discount * v(s')), from `[S]` to `[S, A]`."""
    chex.assert_shape(jnp.asarray(v), (mdp.num_states,))
    return Lookahead.of(mdp, discount).q(jnp.asarray(v)).T


def bellman_expectation(mdp: MDP, v: ArrayLike, policy: ArrayLike, discount: ArrayLike) -> jax.Array:
    """One backup of `v` under `policy`.

    v(s) = sum over a of pi(a | s) q(s, a), for `[S]` values, and `[S]` actions or `[S, A]` probabilities.
    """
    return policies.v_from_q(q_from_v(mdp, v, discount), as_probabilities(mdp, policy))


def bellman_optimality(mdp: MDP, v: ArrayLike, discount: ArrayLike) -> jax.Array:
    """One backup of `v` under the best action.

    v(s) = max over a of q(s, a), for `[S]` values.
    """
    return q_from_v(mdp, v, discount).max(axis=-1)


def reachable(mdp: MDP) -> jax.Array:
    """`[S]` flags of the states in which an agent can ever have to act."""
    look = Lookahead.of(mdp, 1.0)
    edges = (look.weight > 0) & (look.reward > -jnp.inf)
    return fixed_point(lambda seen: seen.at[look.successor].max(edges & seen, mode="drop"), jnp.asarray(mdp.start) > 0)
