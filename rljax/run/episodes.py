"""An episode that is under way."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from rljax.base.trees import strongly_typed
from rljax.compiler import keys
from rljax.protocol import Env
from rljax.run import checks

SCORE_DISCOUNT = 0.99
"""It discounts the score of a task in which time is free. It is one for all agents, whatever their own are."""


class Step(NamedTuple):
    episode: "Episode"
    reward: jax.Array
    terminated: jax.Array
    noted_state: jax.Array


class Episode(NamedTuple):
    state: Any
    obs: Any
    length: jax.Array
    reward: jax.Array
    excess: jax.Array
    """What rounding has added to `reward`, to be taken off the next one (Kahan's sum)."""
    weight: jax.Array
    """`SCORE_DISCOUNT ** length`."""
    carry: Any = None
    """What a recurrent agent remembers of it."""

    @classmethod
    def first(cls, env: Env, key: jax.Array) -> tuple[Self, jax.Array]:
        """As `begun`, with dtypes that hold what `step` gives: `reset` may say 0 for a state that goes on to 0.25."""

        def stepped(now: tuple[Any, Any]) -> tuple[Any, Any]:
            return strongly_typed(
                checks.step_of(env, keys.given_to(env.step, key, now[0], env.spec.any_action()), now)[:2]
            )

        def richer(old: Any, new: Any) -> Any:
            return jax.ShapeDtypeStruct(old.shape, (new if checks.is_richer(new, old) else old).dtype)

        types, later = None, jax.eval_shape(lambda: strongly_typed(checks.reset_of(env, keys.given_to(env.reset, key))))
        while types is None or jax.tree.leaves(types) != jax.tree.leaves(later):
            types, later = later, jax.tree.map(richer, later, jax.eval_shape(stepped, later))
        state, obs = later
        if env.spec.num_states is not None:
            obs = jax.ShapeDtypeStruct((), jnp.int32)
        elif hasattr(obs, "dtype") and checks.is_richer(jnp.dtype(env.spec.obs_dtype), obs):
            obs = jax.ShapeDtypeStruct(obs.shape, env.spec.obs_dtype)
        return cls.begun(env, key, (state, obs))

    @classmethod
    def begun(cls, env: Env, key: jax.Array, like: tuple[Any, Any]) -> tuple[Self, jax.Array]:
        """A new episode, whose state and observation have the dtypes of `like`; and its `checks.noted_state`."""
        state, obs = checks.reset_of(env, keys.given_to(env.reset, key))
        counts = jnp.int32(0), jnp.float32(0), jnp.float32(0), jnp.float32(1)
        kept_state, kept_obs = checks.like((state, obs), like)
        return cls(kept_state, kept_obs, *counts), checks.noted_state(env.spec, obs)

    def step(self, env: Env, key: jax.Array, action: jax.Array) -> Step:
        now = self.state, self.obs
        state, obs, reward, terminated = checks.step_of(env, keys.given_to(env.step, key, self.state, action), now)
        total = self.reward + (reward - self.excess)
        excess = (total - self.reward) - (reward - self.excess)
        kept_state, kept_obs = checks.like((state, obs), now)
        later = Episode(kept_state, kept_obs, self.length + 1, total, excess, self.weight * SCORE_DISCOUNT, self.carry)
        return Step(later, reward, terminated, checks.noted_state(env.spec, obs))
