"""A model of a finite world, learned by counting what each action led to."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jax.typing import ArrayLike

from rljax import td
from rljax.base.transition import Transition
from rljax.base.trees import select
from rljax.compiler import keys
from rljax.compiler.access import reads_first
from rljax.mdp import MDP
from rljax.tables import entry, pick, read, total, write


class Outcomes(NamedTuple):
    """What an action has led to: `[K]` arrays, in which one seen 0 `times` is a free place."""

    result: jax.Array
    """2 * next state + terminated."""
    times: jax.Array
    reward: jax.Array
    """The mean."""

    @classmethod
    def unpacked(cls, words: jax.Array) -> Self:
        result, count, reward = jnp.unstack(words, axis=-2)
        return cls(result, count, reward.view(jnp.float32))

    def packed(self) -> jax.Array:
        return jnp.stack([self.result, self.times, self.reward.view(jnp.int32)], axis=-2)


class Model(struct.PyTreeNode):
    """Up to K outcomes of each state and action, with their counts and mean rewards. Begin with `empty`.

    Rewards are kept as float32 data, through which no derivative passes.
    """

    seen: jax.Array
    """`[S, A, 3, K]`: the `Outcomes` of each pair, packed so that they lie together in memory."""
    tried: jax.Array
    """The first `num_tried` entries are the pairs that have been tried, as state * A + action."""
    num_tried: jax.Array

    @classmethod
    def empty(cls, num_states: int, num_actions: int, num_successors: int) -> Self:
        seen = jnp.zeros((num_states, num_actions, 3, num_successors), jnp.int32)
        return cls(seen, jnp.zeros(num_states * num_actions + 1, jnp.int32), jnp.int32(0))

    @property
    def count(self) -> jax.Array:
        """`[S, A, K]`: how often each outcome was seen."""
        return Outcomes.unpacked(jnp.asarray(self.seen)).times

    @reads_first
    def observe(self, t: Transition) -> Self:
        """The model after one more transition. A pair with more than K outcomes gets a NaN reward."""
        known, result = self._outcomes(t.obs, t.action), 2 * t.next_obs + jnp.asarray(t.terminated, jnp.int32)
        fits = (known.result == result) | (known.times == 0)
        here, count = jnp.arange(len(fits)) == jnp.argmax(fits), known.times + 1
        mean = jnp.where(fits, known.reward + (t.reward - known.reward) / count, jnp.nan).astype(jnp.float32)
        seen = write(self.seen, t.obs, t.action, value=select(here, Outcomes(result, count, mean), known).packed())
        tried = write(self.tried, self.num_tried, value=t.obs * seen.shape[1] + t.action)
        return type(self)(seen, tried, self.num_tried + (known.times[0] == 0))

    def sample(self, key: jax.Array) -> Transition:
        """A pair that has been tried, uniformly, with an outcome as often as it was seen."""
        word = keys.word(key)
        pair = read(self.tried, keys.index_below(word, self.num_tried))
        state, action = divmod(pair.astype(jnp.uint32), self.seen.shape[1])
        known = self._outcomes(state, action)
        k = pick(known.times.astype(jnp.float32), keys.second_unit(word))
        result = entry(known.result, k)
        return Transition(state, action, entry(known.reward, k), result >> 1, (result & 1) == 1)

    def visits(self, state: ArrayLike, action: ArrayLike) -> jax.Array:
        return total(self._outcomes(state, action).times)

    def _outcomes(self, state: ArrayLike, action: ArrayLike) -> Outcomes:
        return Outcomes.unpacked(read(self.seen, state, action))

    def mdp(self, start: Any = None) -> MDP:
        """The model as an MDP to solve. Untried actions are left out, and an unvisited state is an end worth 0.

        `start` is `[S]` probabilities; by default, the first state seen.
        """
        outcome, count, reward = Outcomes.unpacked(jnp.asarray(self.seen))
        states, actions, outcomes = count.shape
        tried = total(count) > 0
        weights = jnp.where(tried[..., None], count, jnp.arange(outcomes) == 0).astype(float)
        terminated = ((outcome & 1) == 1) | ~tried[..., None]
        start = jax.nn.one_hot(self.tried[0] // actions, states) if start is None else start
        legal = tried | ~tried.any(axis=-1, keepdims=True)
        return MDP(outcome >> 1, weights / total(weights)[..., None], reward, terminated, start, legal)


def plan(
    key: jax.Array,
    q: jax.Array,
    model: Model,
    steps: int,
    step_size: ArrayLike | Callable[[Transition], ArrayLike],
    discount: ArrayLike,
) -> jax.Array:
    """Dyna's planning: `steps` Q-learning updates on transitions drawn from `model`, whose step size may differ."""
    stream = keys.stream(key)

    def imagine(number: jax.Array, q: jax.Array) -> jax.Array:
        t = model.sample(keys.key_at(stream, number, 0))
        size = step_size(t) if callable(step_size) else step_size
        return td.q_learning_update(q, t, jnp.where(model.num_tried > 0, size, 0), discount)

    return lax.fori_loop(0, steps, imagine, q)
