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
    ends: jax.Array
    """`[A, S]`: whether the action can end the episode. Any discount below 1 acts as a chance of ending."""
    successor: jax.Array
    """`[K, A, S]`."""
    weight: jax.Array
    """`[K, A, S]` discounted probabilities of going on to each successor."""

    @classmethod
    def of(cls, mdp: MDP, discount: ArrayLike) -> Self:
        chex.assert_rank([mdp.next_state, discount], [3, 0])
        probability, terminated = jnp.asarray(mdp.probability, float).T, jnp.asarray(mdp.terminated).T
        reward = fold(jnp.add, probability * jnp.asarray(mdp.reward).T)
        return cls(
            reward if mdp.legal is None else jnp.where(jnp.asarray(mdp.legal).T, reward, -jnp.inf),
            fold(jnp.logical_or, terminated & (probability > 0)) | jnp.less(discount, 1),
            jnp.asarray(mdp.next_state).T.astype(jnp.uint32),
            jnp.where(terminated, 0, discount * probability).astype(reward.dtype),
        )

    def following(self, policy: jax.Array) -> "Lookahead":
        """The Markov chain that an `[S, A]` policy makes, as an MDP of one action."""
        states = len(policy)
        return Lookahead(
            policies.v_from_q(self.reward.T, policy)[None],
            fold(jnp.logical_or, self.ends & (policy.T > 0))[None],
            self.successor.reshape(-1, 1, states),
            (self.weight * policy.T).reshape(-1, 1, states),
        )

    def ahead(self, values: jax.Array) -> jax.Array:
        """`[K, A, S]`: each successor's entry in `values`."""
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


def fixed_flags(change: Callable[[jax.Array], jax.Array], flags: jax.Array) -> jax.Array:
    """Apply a monotone `change` until it changes nothing."""
    return lax.while_loop(
        lambda both: jnp.any(both[0] != both[1]), lambda both: (change(both[0]), both[0]), (flags, ~flags)
    )[0]


def as_probabilities(mdp: MDP, policy: ArrayLike) -> jax.Array:
    """A policy of `[S]` actions or `[S, A]` probabilities, as the second."""
    policy = jnp.asarray(policy)
    policy = jax.nn.one_hot(policy, mdp.num_actions) if policy.ndim == 1 else policy
    chex.assert_shape(policy, (mdp.num_states, mdp.num_actions))
    return policy.astype(float)


def q_from_v(mdp: MDP, v: ArrayLike, discount: ArrayLike) -> jax.Array:
    """q(s, a) = sum over r, s' of p(r, s' | s, a) (r + discount * v(s'))."""
    chex.assert_shape(jnp.asarray(v), (mdp.num_states,))
    return Lookahead.of(mdp, discount).q(jnp.asarray(v)).T


def bellman_expectation(mdp: MDP, v: ArrayLike, policy: ArrayLike, discount: ArrayLike) -> jax.Array:
    """One backup of `v` under `policy`."""
    return policies.v_from_q(q_from_v(mdp, v, discount), as_probabilities(mdp, policy))


def bellman_optimality(mdp: MDP, v: ArrayLike, discount: ArrayLike) -> jax.Array:
    """One backup of `v` under the best action."""
    return q_from_v(mdp, v, discount).max(axis=-1)


def reachable(mdp: MDP) -> jax.Array:
    """`[S]` flags of the states in which an agent can ever have to act."""
    look = Lookahead.of(mdp, 1.0)
    edges = (look.weight > 0) & (look.reward > -jnp.inf)
    return fixed_flags(lambda seen: seen.at[look.successor].max(edges & seen), jnp.asarray(mdp.start) > 0)
