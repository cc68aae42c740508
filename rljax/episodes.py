"""An episode that is under way."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from rljax.protocol import Env
from rljax.trees import strongly_typed

SCORE_DISCOUNT = 0.99
"""It discounts the score of a task that pays only at the end. It is one for all agents, whatever their own are."""


class Episode(NamedTuple):
    state: Any
    obs: Any
    length: jax.Array
    reward: jax.Array
    excess: jax.Array
    """What rounding has added to `reward`, to be taken off the next one (Kahan's sum)."""
    weight: jax.Array
    """`SCORE_DISCOUNT ** length`."""

    @classmethod
    def begun(cls, env: Env, key: jax.Array) -> Self:
        state, obs = strongly_typed(env.reset(key))
        return cls(state, obs, jnp.int32(0), jnp.float32(0), jnp.float32(0), jnp.float32(1))

    def after(self, state: Any, obs: Any, reward: jax.Array) -> "Episode":
        """The episode one step later."""
        total = self.reward + (reward - self.excess)
        excess = (total - self.reward) - (reward - self.excess)
        later = Episode(state, obs, self.length + 1, total, excess, self.weight * SCORE_DISCOUNT)
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), later, self)
