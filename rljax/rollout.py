"""Playing episodes with a fixed policy."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rljax import keys
from rljax.protocol import NO_TIME_LIMIT, Env

LONGEST_EPISODE = 10_000
"""Where an episode is cut if its environment has no time limit."""


def episode_return(key: jax.Array, env: Env, policy: Callable[[jax.Array, Any], jax.Array]) -> jax.Array:
    """The undiscounted return of one episode of `policy(key, obs)`."""
    stream = keys.stream(key)
    limit = jnp.where(env.time_limit == NO_TIME_LIMIT, LONGEST_EPISODE, env.time_limit)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        time, _, state, obs, so_far = loop
        action = policy(keys.key_at(stream, time, 0), obs)
        state, (obs, reward, terminated) = env.step(keys.key_at(stream, time, 1), state, action)
        after = time + 1, terminated, state, obs, so_far + reward
        return jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, loop)

    first = jnp.int32(0), jnp.bool_(False), *env.reset(keys.key_at(stream, 0, 2)), jnp.float32(0)
    return lax.while_loop(lambda loop: (loop[0] < limit) & ~loop[1], step, first)[-1]
