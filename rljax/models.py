"""A model of a finite world, learned by counting what each action led to."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import ArrayLike

from rljax import keys, td
from rljax.mdp import MDP
from rljax.tables import entry, pick, read, total, write
from rljax.transition import Transition


class Model(struct.PyTreeNode):
    """`[S, A, K]` outcomes seen so far, with their counts and mean rewards."""

    outcome: jax.Array
    """2 * next state + terminated."""
    count: jax.Array
    reward: jax.Array
    tried: jax.Array
    """The first `num_tried` entries are the pairs that have been tried, as state * A + action."""
    num_tried: jax.Array

    @classmethod
    def empty(cls, num_states: int, num_actions: int, num_successors: int) -> Self:
        zeros = jnp.zeros((num_states, num_actions, num_successors), jnp.int32)
        return cls(
            zeros, zeros, zeros.astype(jnp.float32), jnp.zeros(num_states * num_actions + 1, jnp.int32), jnp.int32(0)
        )

    def observe(self, t: Transition) -> Self:
        """The model after one more transition. A pair with more than K outcomes gets a NaN reward."""
        outcome, counts = 2 * t.next_obs + jnp.asarray(t.terminated, jnp.int32), read(self.count, t.obs, t.action)
        fits = (read(self.outcome, t.obs, t.action) == outcome) | (counts == 0)
        at = t.obs, t.action, jnp.argmax(fits)  # not `pick`, which JAX 0.10 miscompiles here under vmap
        count, mean = entry(counts, at[2]) + 1, read(self.reward, *at)
        return type(self)(
            write(self.outcome, *at, value=outcome),
            write(self.count, *at, value=count),
            write(self.reward, *at, value=jnp.where(entry(fits, at[2]), mean + (t.reward - mean) / count, jnp.nan)),
            write(self.tried, self.num_tried, value=t.obs * self.count.shape[1] + t.action),
            self.num_tried + (counts[0] == 0),
        )

    def sample(self, key: jax.Array) -> Transition:
        """A pair that has been tried, uniformly, with an outcome as often as it was seen."""
        word = keys.word(key)
        pair = read(self.tried, keys.index_below(word, self.num_tried))
        state, action = divmod(pair.astype(jnp.uint32), self.count.shape[1])
        at = state, action, pick(read(self.count, state, action).astype(jnp.float32), keys.second_unit(word))
        outcome = read(self.outcome, *at)
        return Transition(state, action, read(self.reward, *at), outcome >> 1, (outcome & 1) == 1)

    def mdp(self, start: Any = None) -> MDP:
        """The model as an MDP to solve. Untried actions are left out, and an unvisited state is an end worth 0.

        `start` is `[S]` probabilities; by default, the first state seen.
        """
        count = jnp.asarray(self.count)
        states, actions, outcomes = count.shape
        tried = total(count) > 0
        weights = jnp.where(tried[..., None], count, jnp.arange(outcomes) == 0).astype(float)
        terminated = ((self.outcome & 1) == 1) | ~tried[..., None]
        start = jax.nn.one_hot(self.tried[0] // actions, states) if start is None else start
        legal = tried | ~tried.any(axis=-1, keepdims=True)
        return MDP(self.outcome >> 1, weights / total(weights)[..., None], self.reward, terminated, start, legal)


def plan(
    key: jax.Array, q: jax.Array, model: Model, steps: int, step_size: ArrayLike, discount: ArrayLike
) -> jax.Array:
    """Dyna's planning: `steps` Q-learning updates on transitions drawn from `model`."""
    stream = keys.stream(key)

    def imagine(number: jax.Array, q: jax.Array) -> jax.Array:
        return td.q_learning_update(q, model.sample(keys.key_at(stream, number, 0)), step_size, discount)

    return lax.fori_loop(0, steps, imagine, q)
